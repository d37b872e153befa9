if(NOT MCSCOPE_VERBS)
  return()
endif()

# A verbs program for `mcscope run` to record, and the provider that it runs on. A sanitizer's runtime would
# refuse to come after the preloaded tap.
add_library(loopback-verbs SHARED provider.cpp)
set_target_properties(loopback-verbs PROPERTIES CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
add_executable(tapped-program program.cpp)
target_compile_options(tapped-program PRIVATE -O1)
target_link_libraries(tapped-program PRIVATE loopback-verbs Threads::Threads ${CMAKE_DL_LIBS})
foreach(target loopback-verbs tapped-program)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
endforeach()
