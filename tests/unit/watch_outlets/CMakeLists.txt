mcscope_unit_test(watch_outlets mcscope_analyzer mcscope_capture)
# The command is no library.
target_sources(watch_outlets-test PRIVATE ../../../cli/watch/counters.cpp ../../../cli/watch/hook.cpp)
mcscope_compile_by_folder(watch_outlets-test)
