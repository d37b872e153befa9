# One Debian package for each install component. dpkg-shlibdeps finds the libraries; these are the other relations.

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(same_version "mcscope (= ${PROJECT_VERSION})")

set(CPACK_DEBIAN_CORE_PACKAGE_NAME mcscope)
set(CPACK_DEBIAN_CORE_DESCRIPTION "${description}")
set(CPACK_DEBIAN_CORE_PACKAGE_RECOMMENDS "ibverbs-providers, libcap2-bin")
set(CPACK_DEBIAN_CORE_PACKAGE_SUGGESTS "mcscope-dpdk, mcscope-gui, mcscope-wireshark, openssh-client, prometheus")
set(CPACK_DEBIAN_CORE_PACKAGE_CONTROL_EXTRA
  "${CMAKE_CURRENT_LIST_DIR}/scripts/postinst" "${CMAKE_CURRENT_LIST_DIR}/scripts/prerm")

set(CPACK_DEBIAN_DPDK_DESCRIPTION "The DPDK backend, for ports that only receive mirrored traffic.")
set(CPACK_DEBIAN_DPDK_PACKAGE_DEPENDS "${same_version}")
# Drivers load at run time, and their packages are named after DPDK's ABI.
if(MCSCOPE_DPDK)
  pkg_get_variable(dpdk_libraries libdpdk libdir)
  file(REAL_PATH "${dpdk_libraries}/librte_eal.so" eal)
  if(eal MATCHES "\\.so\\.([0-9]+)")
    string(APPEND CPACK_DEBIAN_DPDK_PACKAGE_DEPENDS ", librte-mempool-ring${CMAKE_MATCH_1}")
    set(CPACK_DEBIAN_DPDK_PACKAGE_RECOMMENDS
      "dpdk, librte-net-af-packet${CMAKE_MATCH_1}, librte-net-mlx5-${CMAKE_MATCH_1}")
  endif()
endif()

set(CPACK_DEBIAN_GUI_DESCRIPTION "The desktop analyzer.")
set(CPACK_DEBIAN_GUI_PACKAGE_DEPENDS "${same_version}, qt6-qpa-plugins")

set(CPACK_DEBIAN_WIRESHARK_DESCRIPTION "The plugin, profile and capture interfaces for Wireshark and tshark.")
set(CPACK_DEBIAN_WIRESHARK_PACKAGE_DEPENDS "${same_version}, tshark | wireshark")
