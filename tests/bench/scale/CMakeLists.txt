add_executable(make-fabric make_fabric.cpp)
target_link_libraries(make-fabric PRIVATE mcscope_test_support)
