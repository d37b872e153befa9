mcscope_unit_test(watch_outlets mcscope_analyzer mcscope_capture)
# The command is no library, and these are compiled with the test as one unit.
target_sources(watch_outlets-test PRIVATE ../../../cli/watch/counters.cpp ../../../cli/watch/hook.cpp)
set_target_properties(watch_outlets-test PROPERTIES UNITY_BUILD ${MCSCOPE_UNITY})
