add_executable(make-feed make_feed.cpp)
target_link_libraries(make-feed PRIVATE mcscope_test_support)
