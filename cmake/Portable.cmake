# Makes the command one file. Its modules travel inside it (capture/os/embedded), and take the C++ runtime and the
# static libraries from it: with a runtime of its own, a module could not throw to the program.

get_target_property(modules modules MANUALLY_ADDED_DEPENDENCIES)
set(generated "${PROJECT_BINARY_DIR}/embedded")
set(listing "")
foreach(module IN LISTS modules)
  get_target_property(name ${module} OUTPUT_NAME)
  string(APPEND listing "MCSCOPE_EMBED(\"${name}\", \"$<TARGET_FILE:${module}>\")\n")
  list(APPEND module_files "$<TARGET_FILE:${module}>")
endforeach()
file(GENERATE OUTPUT "${generated}/modules.inc" CONTENT "${listing}")

# What glibc and rdma-core supply has a version. The program must define and export the rest.
add_custom_command(OUTPUT "${generated}/imports"
  COMMAND "${CMAKE_NM}" --dynamic --undefined-only ${module_files} > "${generated}/imports"
  COMMAND sed -i -n "s/^ *U \\([^@]*\\)$/--require-defined=\\1 --export-dynamic-symbol=\\1/p" "${generated}/imports"
  DEPENDS ${modules} COMMENT "Listing what the modules import" VERBATIM)
add_custom_target(embedded-imports DEPENDS "${generated}/imports")

add_library(embedded OBJECT capture/os/embedded/modules.cpp)
add_dependencies(embedded embedded-imports)
target_include_directories(embedded PRIVATE "${generated}")
target_link_libraries(embedded PRIVATE mcscope_base)
set_source_files_properties(capture/os/embedded/modules.cpp PROPERTIES OBJECT_DEPENDS "${generated}/imports")
# ccache does not see what the assembler includes.
set_target_properties(embedded PROPERTIES CXX_COMPILER_LAUNCHER "")

file(GLOB archives "${MCSCOPE_PORTABLE_LIBRARIES}/*.a")
list(JOIN archives "," archives)
# Through base/, they come last on a program's link line.
target_link_libraries(mcscope_base INTERFACE
  "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-Wl,--start-group,${archives},--end-group>")
target_link_libraries(mcscope PRIVATE embedded)
target_link_options(mcscope PRIVATE "LINKER:@${generated}/imports" LINKER:--export-dynamic-symbol=mcscope_embedded_module)
cmake_path(GET PROJECT_BINARY_DIR PARENT_PATH folder)
set_target_properties(mcscope PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${folder}")
