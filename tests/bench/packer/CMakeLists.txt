pkg_check_modules(PEER_ZSTD REQUIRED IMPORTED_TARGET libzstd)
add_executable(packer-bench packer_bench.cpp)
target_link_libraries(packer-bench PRIVATE mcscope_analyzer PkgConfig::PEER_ZSTD)
