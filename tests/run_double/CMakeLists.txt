if(NOT MCSCOPE_VERBS)
  return()
endif()

# A verbs program for `mcscope run` to record, and the provider that it runs on. A sanitizer's runtime would
# refuse to come after the preloaded tap.
add_library(loopback-verbs SHARED provider.cpp)
add_library(loopback-cm SHARED joins.cpp)
target_link_libraries(loopback-cm PRIVATE ${CMAKE_DL_LIBS})
target_link_options(loopback-cm PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(loopback-verbs loopback-cm PROPERTIES CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
add_executable(tapped-program program.cpp)
target_compile_options(tapped-program PRIVATE -O1)
target_link_libraries(tapped-program PRIVATE loopback-verbs loopback-cm Threads::Threads ${CMAKE_DL_LIBS})
foreach(target loopback-verbs loopback-cm tapped-program)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
endforeach()
