add_executable(make-captures make_captures.cpp)
target_link_libraries(make-captures PRIVATE mcscope_test_support)
