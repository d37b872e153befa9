pkg_check_modules(PCAP REQUIRED IMPORTED_TARGET libpcap)

mcscope_module(pcap filter.cpp source.cpp)
target_link_libraries(pcap-module PRIVATE PkgConfig::PCAP)
