# The RPM and the tarball of the portable build.

set(CPACK_GENERATOR RPM TGZ)
set(CPACK_PACKAGE_VENDOR "${CPACK_PACKAGE_CONTACT}")
set(CPACK_PACKAGE_FILE_NAME "mcscope-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_RELOCATABLE OFF)

# The licences of the libraries that the program holds.
file(GLOB notices "${MCSCOPE_PORTABLE_LIBRARIES}/../../share/doc/*-dev/copyright")
foreach(notice IN LISTS notices)
  string(REGEX REPLACE ".*/(.*)-dev/copyright" "\\1" library "${notice}")
  install(FILES "${notice}" DESTINATION "${CMAKE_INSTALL_DOCDIR}/libraries" RENAME "${library}")
endforeach()

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_DESCRIPTION "${description}")
set(CPACK_RPM_PACKAGE_LICENSE "MIT and BSD and ASL 2.0 and LGPLv2+ and LGPLv3+ and zlib")
set(CPACK_RPM_PACKAGE_AUTOREQPROV OFF)
set(CPACK_RPM_PACKAGE_REQUIRES "glibc >= 2.28")
set(CPACK_RPM_POST_INSTALL_SCRIPT_FILE "${CMAKE_CURRENT_LIST_DIR}/scripts/postinst")
set(CPACK_RPM_PRE_UNINSTALL_SCRIPT_FILE "${CMAKE_CURRENT_LIST_DIR}/scripts/prerm")
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /usr/lib/systemd /usr/lib/systemd/system /usr/share/man
  /usr/share/man/man1 /usr/share/bash-completion /usr/share/bash-completion/completions)
# rpmbuild must leave the program as it is, and CPack 3.25 drops its own setting for suggestions.
set(CPACK_RPM_SPEC_MORE_DEFINE [[
%define __os_install_post %{nil}
%define _build_id_links none
Suggests: libibverbs, librdmacm, infiniband-diags, openssh-clients]])
