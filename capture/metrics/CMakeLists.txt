if(NOT MCSCOPE_METRICS)
  return()
endif()
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-pull)

mcscope_module(metrics server.cpp)
target_link_libraries(metrics-module PRIVATE PkgConfig::PROMETHEUS)
