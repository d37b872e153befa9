find_package(absl REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(mcscope_analyzer STATIC ${sources})
target_link_libraries(mcscope_analyzer PUBLIC mcscope_wire absl::flat_hash_map absl::flat_hash_set
  nlohmann_json::nlohmann_json PkgConfig::NETTLE Threads::Threads)
mcscope_compile_by_folder(mcscope_analyzer)
