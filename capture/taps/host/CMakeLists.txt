mcscope_sources(sources .)
target_sources(mcscope_capture PRIVATE ${sources})

if(MCSCOPE_VERBS)
  pkg_check_modules(RDMA_TABLES REQUIRED IMPORTED_TARGET libibverbs libmnl)
  mcscope_module(rdma-tables rdma/resources.cpp rdma/tables_tap.cpp)
  target_link_libraries(rdma-tables-module PRIVATE PkgConfig::RDMA_TABLES)
endif()

if(MCSCOPE_BPF)
  pkg_check_modules(LIBBPF REQUIRED IMPORTED_TARGET libbpf)
  find_program(BPF_CLANG clang REQUIRED)
  string(REGEX REPLACE "^x86_64$" "x86" architecture "${CMAKE_SYSTEM_PROCESSOR}")
  string(REGEX REPLACE "^aarch64$" "arm64" architecture "${architecture}")
  list(TRANSFORM LIBBPF_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  set(object "${CMAKE_CURRENT_BINARY_DIR}/probes.bpf.o")
  add_custom_command(OUTPUT "${object}"
    COMMAND "${BPF_CLANG}" -target bpf -O2 -g -Wall -Werror -D__TARGET_ARCH_${architecture} ${includes}
      -idirafter "/usr/include/${CMAKE_LIBRARY_ARCHITECTURE}" "-ffile-prefix-map=${PROJECT_SOURCE_DIR}=."
      -c "${CMAKE_CURRENT_SOURCE_DIR}/bpf/probes.bpf.c" -o "${object}"
    DEPENDS bpf/probes.bpf.c bpf/kernel_types.h bpf/reports.h VERBATIM)
  mcscope_module(probes bpf/attachment_list.cpp bpf/probe_tap.cpp bpf/probes.cpp bpf/object.c)
  set_source_files_properties(bpf/object.c PROPERTIES
    OBJECT_DEPENDS "${object}" COMPILE_DEFINITIONS "PROBES_OBJECT=\"${object}\"")
  target_link_libraries(probes-module PRIVATE PkgConfig::LIBBPF)
endif()
