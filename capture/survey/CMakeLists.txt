mcscope_sources(sources .)
target_sources(mcscope_capture PRIVATE ${sources})
