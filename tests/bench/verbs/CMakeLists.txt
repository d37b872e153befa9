if(MCSCOPE_VERBS)
  add_executable(verbs-loop-bench loop.cpp)
  target_link_libraries(verbs-loop-bench PRIVATE mcscope_verbs)
endif()
