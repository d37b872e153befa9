add_executable(udp-feed udp_feed.cpp)
