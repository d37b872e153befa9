mcscope_unit_test(mad mcscope_wire)
