mcscope_sources(sources .)
target_sources(mcscope_capture PRIVATE ${sources})

if(MCSCOPE_VERBS)
  add_subdirectory(tap)
endif()
