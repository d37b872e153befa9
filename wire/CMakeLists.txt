pkg_check_modules(XXHASH REQUIRED libxxhash)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(mcscope_wire STATIC ${sources})
target_compile_definitions(mcscope_wire PUBLIC MCSCOPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(mcscope_wire PUBLIC mcscope_base ZLIB::ZLIB PkgConfig::ZSTD)
mcscope_compile_by_folder(mcscope_wire)
