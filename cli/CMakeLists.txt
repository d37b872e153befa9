find_package(CLI11 REQUIRED)

mcscope_sources(sources . commands watch)
add_executable(mcscope ${sources})
target_link_libraries(mcscope PRIVATE mcscope_analyzer mcscope_capture CLI11::CLI11)
# The RDMA libraries that `snapshot` loads must find these in the program first.
target_link_options(mcscope PRIVATE LINKER:--export-dynamic-symbol=umad_send,--export-dynamic-symbol=umad_recv)
mcscope_compile_by_folder(mcscope)
