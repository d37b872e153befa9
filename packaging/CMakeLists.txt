# What is installed beside the programs. Every destination is relative, so the prefix can be chosen at install time.

set(described "${CMAKE_CURRENT_BINARY_DIR}/described")
add_custom_command(OUTPUT "${described}/mcscope"
  COMMAND "${CMAKE_COMMAND}" -E rm -rf "${described}"
  COMMAND mcscope describe "${described}"
  COMMAND "${CMAKE_COMMAND}" -E cat "${described}/tables.bash" "${CMAKE_CURRENT_SOURCE_DIR}/completion.bash"
    > "${described}/mcscope"
  DEPENDS mcscope completion.bash COMMENT "Writing the man pages and the completion" VERBATIM)
add_custom_target(manual ALL DEPENDS "${described}/mcscope")

install(TARGETS mcscope)
# For `collect --push`, if ./dev portable has built it.
install(PROGRAMS "${PROJECT_BINARY_DIR}/portable/mcscope" DESTINATION lib/mcscope/portable OPTIONAL)
install(DIRECTORY "${described}/man1" TYPE MAN)
install(FILES "${described}/mcscope" DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
if(MCSCOPE_METRICS)
  set(watch_options "--metrics 9798")
endif()
configure_file(mcscope-watch.service.in mcscope-watch.service @ONLY)
install(FILES mcscope-ring@.service "${CMAKE_CURRENT_BINARY_DIR}/mcscope-watch.service" DESTINATION lib/systemd/system)
install(DIRECTORY monitoring DESTINATION "${CMAKE_INSTALL_DATADIR}/mcscope")
install(DIRECTORY ../docs/ TYPE DOC)
install(FILES ../LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY ../samples DESTINATION "${CMAKE_INSTALL_DATADIR}/mcscope"
  REGEX "/samples/verbs$|/CMakeLists\\.txt$|/expect\\.json$|\\.py$|/__pycache__$" EXCLUDE)
if(MCSCOPE_GUI)
  install(FILES mcscope-gui.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1" COMPONENT gui)
endif()

# The extcap program needs nothing of Wireshark's, so it is always there for a user to link to.
configure_file(extcap "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/extcap" COPYONLY)
install(PROGRAMS extcap DESTINATION lib/mcscope)
if(MCSCOPE_WIRESHARK)
  pkg_get_variable(wireshark_prefix wireshark prefix)
  pkg_get_variable(wireshark_libraries wireshark libdir)
  file(RELATIVE_PATH extcap_folder "${wireshark_prefix}" "${wireshark_libraries}/wireshark/extcap")
  file(RELATIVE_PATH extcap_target "/${extcap_folder}" /lib/mcscope/extcap)
  file(CREATE_LINK "${extcap_target}" "${CMAKE_CURRENT_BINARY_DIR}/mcscope" SYMBOLIC)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/mcscope" DESTINATION "${extcap_folder}" COMPONENT wireshark)
endif()

set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The mcscope authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "capture agent and replication analyzer for RDMA multicast")
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/compress-manuals.cmake")
set(description
  "The command that records multicast on RDMA fabrics and says why a receiver\nmissed a packet or got it twice.")
if(MCSCOPE_PORTABLE_LIBRARIES)
  include(Portable.cmake)
else()
  include(Debian.cmake)
endif()
include(CPack)
