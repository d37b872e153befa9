add_executable(make-digests make_digests.cpp)
target_link_libraries(make-digests PRIVATE mcscope_analyzer)
