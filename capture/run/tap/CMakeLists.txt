# The library that `mcscope run` preloads. It brings nothing into a program but itself: no RDMA library, no
# libstdc++ and no sanitizer runtime.
mcscope_sources(sources .)
add_library(tap-module MODULE ${sources} "${PROJECT_SOURCE_DIR}/wire/event.cpp")
set_target_properties(tap-module PROPERTIES PREFIX "" OUTPUT_NAME tap)
target_include_directories(tap-module PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(tap-module PRIVATE -O2 -fno-sanitize=all -ffunction-sections -fdata-sections)
target_link_options(tap-module PRIVATE -fno-sanitize=all -static-libstdc++ LINKER:--gc-sections
  LINKER:--as-needed LINKER:--no-undefined "LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_link_libraries(tap-module PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(modules tap-module)
mcscope_install_module(tap-module)
mcscope_compile_by_folder(tap-module)
