target_sources(mcscope_capture PRIVATE keys.cpp)

if(MCSCOPE_VERBS)
  pkg_check_modules(FABRIC REQUIRED IMPORTED_TARGET libibnetdisc libibmad libibumad)
  mcscope_module(snapshot directory.cpp discovery_gate.cpp mad_client.cpp module.cpp subnet.cpp)
  target_link_libraries(snapshot-module PRIVATE PkgConfig::FABRIC)
endif()
