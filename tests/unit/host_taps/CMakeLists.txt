mcscope_unit_test(host_taps mcscope_capture)
# The double of RDMA netlink answers in the kernel's place.
target_link_options(host_taps-test PRIVATE LINKER:--wrap=socket,--wrap=send)
if(MCSCOPE_BPF)
  target_sources(host_taps-test PRIVATE bpf/kernel_layout_test.cpp "${PROJECT_SOURCE_DIR}/capture/taps/host/bpf/kernel_layout.cpp")
  target_link_libraries(host_taps-test PRIVATE PkgConfig::LIBBPF)
endif()
