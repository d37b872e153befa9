add_executable(send-feed send_feed.cpp)
target_link_libraries(send-feed PRIVATE mcscope_test_support)
