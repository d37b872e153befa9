mcscope_unit_test(wire)
