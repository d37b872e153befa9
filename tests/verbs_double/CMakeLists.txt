if(NOT MCSCOPE_VERBS)
  return()
endif()

# Unit tests link it in; the others load lib/libverbs-double.so with LD_PRELOAD.
mcscope_sources(sources .)
add_library(mcscope_verbs_double OBJECT ${sources})
set_target_properties(mcscope_verbs_double PROPERTIES CXX_VISIBILITY_PRESET default)
target_compile_options(mcscope_verbs_double PRIVATE -fno-semantic-interposition)
target_link_libraries(mcscope_verbs_double PUBLIC mcscope_test_support)
mcscope_compile_by_folder(mcscope_verbs_double)

add_library(verbs-double MODULE)
target_link_libraries(verbs-double PRIVATE mcscope_verbs_double)
target_link_options(verbs-double PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
set_target_properties(verbs-double PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
