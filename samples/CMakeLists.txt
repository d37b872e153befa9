if(NOT MCSCOPE_VERBS)
  return()
endif()

pkg_check_modules(SAMPLE_RDMA REQUIRED IMPORTED_TARGET libibverbs librdmacm)
find_package(CLI11 REQUIRED)

add_library(mcast_sample STATIC verbs/options.cpp verbs/port.cpp verbs/endpoint.cpp verbs/session.cpp)
target_link_libraries(mcast_sample PUBLIC mcscope_wire PkgConfig::SAMPLE_RDMA Threads::Threads PRIVATE CLI11::CLI11)
set_source_files_properties(verbs/options.cpp PROPERTIES COMPILE_OPTIONS -O0)

foreach(role send recv)
  add_executable(mcast-${role} verbs/${role}.cpp)
  target_link_libraries(mcast-${role} PRIVATE mcast_sample)
endforeach()
