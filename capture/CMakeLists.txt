# This library is linked into the command, so it may use no library that a laptop lacks.
mcscope_sources(sources agent os taps)
add_library(mcscope_capture STATIC ${sources})
target_link_libraries(mcscope_capture PUBLIC mcscope_wire Threads::Threads ${CMAKE_DL_LIBS})

add_custom_target(modules)

function(mcscope_install_module target)
  if(NOT MCSCOPE_PORTABLE_LIBRARIES)
    install(TARGETS ${target} LIBRARY DESTINATION lib/mcscope)
  endif()
endfunction()

# lib/mcscope/NAME.so, as the target NAME-module, for module.hpp to load.
function(mcscope_module name)
  add_library(${name}-module MODULE ${ARGN})
  set_target_properties(${name}-module PROPERTIES PREFIX "" OUTPUT_NAME ${name})
  target_link_libraries(${name}-module PRIVATE mcscope_capture)
  target_link_options(${name}-module PRIVATE LINKER:--exclude-libs,ALL)
  add_dependencies(modules ${name}-module)
  mcscope_compile_by_folder(${name}-module)
  mcscope_install_module(${name}-module)
endfunction()

# Each subfolder with a CMakeLists.txt adds a module, or its sources with target_sources(mcscope_capture ...).
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt sources/*/CMakeLists.txt taps/*/CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
mcscope_compile_by_folder(mcscope_capture)
