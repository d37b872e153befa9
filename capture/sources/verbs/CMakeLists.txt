if(NOT MCSCOPE_VERBS)
  return()
endif()

pkg_check_modules(VERBS_SOURCES REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm libmlx5)

mcscope_sources(sources .)
list(FILTER sources EXCLUDE REGEX /module.cpp$)
add_library(mcscope_verbs STATIC ${sources})
target_link_libraries(mcscope_verbs PUBLIC mcscope_capture PkgConfig::VERBS_SOURCES)
mcscope_compile_by_folder(mcscope_verbs)

mcscope_module(verbs module.cpp)
target_link_libraries(verbs-module PRIVATE mcscope_verbs)
