mcscope_sources(sources .)
target_sources(mcscope_capture PRIVATE ${sources})

# The verbs modules require libmnl; without them it is optional.
pkg_check_modules(MNL IMPORTED_TARGET GLOBAL libmnl)
if(MNL_FOUND)
  mcscope_module(dcb dcb/answer.cpp dcb/tap.cpp)
  target_link_libraries(dcb-module PRIVATE PkgConfig::MNL)
endif()
