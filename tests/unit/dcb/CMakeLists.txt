if(TARGET PkgConfig::MNL)
  mcscope_unit_test(dcb PkgConfig::MNL)
  target_sources(dcb-test PRIVATE "${PROJECT_SOURCE_DIR}/capture/taps/qos/dcb/answer.cpp")
endif()
