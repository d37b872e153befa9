mcscope_unit_test(live mcscope_analyzer)
mcscope_compile_by_folder(live-test)
