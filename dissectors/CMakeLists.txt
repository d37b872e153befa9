pkg_check_modules(WIRESHARK REQUIRED IMPORTED_TARGET wireshark)
string(REGEX MATCH "^[0-9]+\\.[0-9]+" release "${WIRESHARK_VERSION}")
find_library(WIRETAP wiretap REQUIRED)

add_library(wireshark-plugin MODULE plugin.c records.c fields.cpp session.cpp mad_notes.cpp frame_links.cpp
  read_ahead.cpp read_along.cpp)
mcscope_compile_by_folder(wireshark-plugin)
target_link_libraries(wireshark-plugin PRIVATE mcscope_analyzer PkgConfig::WIRESHARK "${WIRETAP}")
target_link_options(wireshark-plugin PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
set_target_properties(wireshark-plugin PROPERTIES OUTPUT_NAME mcscope PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/wireshark/${release}/epan")

# With the prefix /usr, these are the folders that Wireshark searches.
install(TARGETS wireshark-plugin
  LIBRARY DESTINATION "lib/${CMAKE_LIBRARY_ARCHITECTURE}/wireshark/plugins/${release}/epan" COMPONENT wireshark)
install(DIRECTORY profile/ DESTINATION "${CMAKE_INSTALL_DATADIR}/wireshark/profiles/mcscope" COMPONENT wireshark)
