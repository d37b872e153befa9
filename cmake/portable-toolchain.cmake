# The compiler and libraries that packaging/portable-dependencies has fetched, and none of this machine's.
cmake_path(SET dependencies NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../build/portable/dependencies")
set(libraries "${dependencies}/libraries")
set(multiarch "${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu")
set(MCSCOPE_PORTABLE_LIBRARIES "${libraries}/usr/lib/${multiarch}")

set(CMAKE_C_COMPILER "${dependencies}/toolchain/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu-gcc")
set(CMAKE_CXX_COMPILER "${dependencies}/toolchain/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu-g++")
foreach(language C CXX)
  set(CMAKE_${language}_STANDARD_INCLUDE_DIRECTORIES "${libraries}/usr/include" "${libraries}/usr/include/${multiarch}")
  set(CMAKE_${language}_FLAGS_INIT "-ffunction-sections -fdata-sections -ffile-prefix-map=${dependencies}=.")
endforeach()
set(CMAKE_LIBRARY_ARCHITECTURE "${multiarch}")

set(CMAKE_FIND_ROOT_PATH "${libraries}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind LIBRARY INCLUDE PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(ENV{PKG_CONFIG_LIBDIR} "${MCSCOPE_PORTABLE_LIBRARIES}/pkgconfig")
set(ENV{PKG_CONFIG_PATH} "")
set(ENV{PKG_CONFIG_SYSROOT_DIR} "${libraries}")

set(CMAKE_SKIP_RPATH ON)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc -s -Wl,--gc-sections,--as-needed,-z,relro,-z,now")
set(CMAKE_MODULE_LINKER_FLAGS_INIT
  "-L${MCSCOPE_PORTABLE_LIBRARIES} -static-libgcc -s -Wl,--gc-sections,--as-needed,-z,relro,-z,now")
