pkg_check_modules(XXHASH REQUIRED libxxhash)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(mcscope_wire STATIC ${sources})
target_compile_definitions(mcscope_wire PUBLIC MCSCOPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(mcscope_wire PUBLIC mcscope_base ZLIB::ZLIB PkgConfig::ZSTD PkgConfig::ARCHIVE)
mcscope_compile_by_folder(mcscope_wire)
# A unit of their own, so that a module which reads no file needs none of their libraries.
set_source_files_properties(archive.cpp byte_stream.cpp capture_parser.cpp capture_reader.cpp pcap_parser.cpp
                            pcapng_parser.cpp PROPERTIES UNITY_GROUP wire_files)
