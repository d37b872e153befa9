mcscope_unit_test(live mcscope_analyzer mcscope_capture)
# The command is no library.
target_sources(live-test PRIVATE ../../../cli/watch/counters.cpp)
mcscope_compile_by_folder(live-test)
