find_package(CLI11 REQUIRED)

mcscope_sources(sources . commands)
add_executable(mcscope ${sources})
target_link_libraries(mcscope PRIVATE mcscope_analyzer mcscope_capture CLI11::CLI11)
