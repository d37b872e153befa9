mcscope_sources(sources . rdma)
target_sources(mcscope_capture PRIVATE ${sources})

if(MCSCOPE_BPF)
  # Before 1.0, a call that fails returns an encoded error instead of null.
  pkg_check_modules(LIBBPF REQUIRED IMPORTED_TARGET GLOBAL libbpf>=1.0)
  find_program(BPF_CLANG clang REQUIRED)
  string(REGEX REPLACE "^x86_64$" "x86" architecture "${CMAKE_SYSTEM_PROCESSOR}")
  string(REGEX REPLACE "^aarch64$" "arm64" architecture "${architecture}")
  list(TRANSFORM LIBBPF_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  file(GLOB headers CONFIGURE_DEPENDS bpf/*.h)
  foreach(name probes sockets)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.bpf.o")
    list(APPEND bpf_objects "${object}")
    add_custom_command(OUTPUT "${object}"
      COMMAND "${BPF_CLANG}" -target bpf -O2 -g -Wall -Werror -D__TARGET_ARCH_${architecture} ${includes}
        -idirafter "/usr/include/${CMAKE_LIBRARY_ARCHITECTURE}" "-ffile-prefix-map=${PROJECT_SOURCE_DIR}=."
        -c "${CMAKE_CURRENT_SOURCE_DIR}/bpf/${name}.bpf.c" -o "${object}"
      DEPENDS bpf/${name}.bpf.c ${headers} VERBATIM)
  endforeach()
  mcscope_sources(probe_sources bpf)
  mcscope_module(probes ${probe_sources} bpf/object.c)
  set_source_files_properties(bpf/object.c PROPERTIES
    OBJECT_DEPENDS "${bpf_objects}" COMPILE_DEFINITIONS "OBJECTS=\"${CMAKE_CURRENT_BINARY_DIR}\"")
  target_link_libraries(probes-module PRIVATE PkgConfig::LIBBPF)
endif()
