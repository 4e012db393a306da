# Installed files find each other by relative paths, so the prefix can be moved.
include(CMakePackageConfigHelpers)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go in the prefix") # On every distribution.
endif()
include(GNUInstallDirs)
set(data_dir "${CMAKE_INSTALL_DATADIR}/vtheap")
set(doc_dir "${CMAKE_INSTALL_DATADIR}/doc/vtheap")

install(DIRECTORY "${vtheap_include_dir}/" TYPE INCLUDE)
install(FILES "${vtheap_lib_dir}/${static_file}" TYPE LIB)
if(rust_target MATCHES "msvc$")
  set(start_file vtheap_malloc.obj)
else()
  set(start_file vtheap_malloc.o)
endif()
install(FILES ${vtheap_start_object} TYPE LIB RENAME ${start_file})
if(WIN32)
  set(shared_destination "${CMAKE_INSTALL_BINDIR}")
  install(PROGRAMS "${vtheap_lib_dir}/${shared_file}" TYPE BIN)
  install(FILES "${vtheap_lib_dir}/${link_file}" TYPE LIB)
else()
  set(shared_destination "${CMAKE_INSTALL_LIBDIR}")
  install(FILES "${vtheap_lib_dir}/${link_file}" TYPE LIB RENAME ${shared_file})
  file(CREATE_LINK ${shared_file} "${PROJECT_BINARY_DIR}/${link_file}" SYMBOLIC)
  install(FILES "${PROJECT_BINARY_DIR}/${link_file}" TYPE LIB)

  add_custom_target(vtheap_preload ALL
    COMMAND "${VTHEAP_CARGO}" preload --locked --target ${rust_target} --target-dir "${VTHEAP_CARGO_DIR}"
            -- -Clink-arg=-Wl,--no-undefined,-soname,libvtheap_preload.so
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" USES_TERMINAL VERBATIM)
  install(FILES "${VTHEAP_CARGO_DIR}/${rust_target}/preload/${link_file}" TYPE LIB RENAME libvtheap_preload.so)
endif()

set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/vtheap")
configure_package_config_file(cmake/vtheapConfig.cmake.in package/vtheapConfig.cmake
  INSTALL_DESTINATION "${config_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR shared_destination data_dir)
write_basic_package_version_file(package/vtheapConfigVersion.cmake COMPATIBILITY ${compatibility})
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${config_dir}")
install(FILES "${PROJECT_BINARY_DIR}/vtheapTargets.cmake" DESTINATION "${config_dir}")

function(vtheap_install_pkg_config pc_name)
  list(JOIN ARGN " " pc_libs)
  file(RELATIVE_PATH libdir_to_includedir "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file(cmake/vtheap.pc.in ${pc_name}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${pc_name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()

# Two modules, because `-lvtheap` would find the shared library even under `pkg-config --static`.
string(REGEX REPLACE "^lib|\\.(so|dll\\.a|lib)$" "" link_name ${link_file})
list(TRANSFORM system_libraries PREPEND -l OUTPUT_VARIABLE system_flags)
vtheap_install_pkg_config(vtheap "-L\${libdir}" -l${link_name})
set(static_flags "\${libdir}/${static_file}" ${system_flags} ${static_link_options})
vtheap_install_pkg_config(vtheap-static ${static_flags})
vtheap_install_pkg_config(vtheap-malloc "\${libdir}/${start_file}" ${static_flags})

# The other toolchains keep their debug symbols inside the libraries.
if(rust_target MATCHES "msvc$")
  install(FILES "${vtheap_lib_dir}/vtheap.pdb" TYPE BIN)
  foreach(dir BINDIR INCLUDEDIR LIBDIR)
    file(RELATIVE_PATH props_to_${dir} "${CMAKE_INSTALL_FULL_DATADIR}/vtheap" "${CMAKE_INSTALL_FULL_${dir}}")
    string(REPLACE "/" "\\" props_to_${dir} "${props_to_${dir}}")
  endforeach()
  list(TRANSFORM system_libraries APPEND .lib OUTPUT_VARIABLE props_system_libraries)
  configure_file(cmake/vtheap.props.in vtheap.props @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/vtheap.props" debugger/vtheap.natvis DESTINATION "${data_dir}")
else()
  install(FILES debugger/vtheap_gdb.py DESTINATION "${data_dir}")
endif()

install(FILES examples/containers/CMakeLists.txt examples/containers/main.cpp DESTINATION "${data_dir}/example")
install(DIRECTORY docs DESTINATION "${doc_dir}")
install(FILES CHANGELOG.md LICENSE-APACHE LICENSE-MIT README.md DESTINATION "${doc_dir}")

# Lists the crates that the libraries contain, each with its licence and its home.
add_custom_command(TARGET vtheap_cargo POST_BUILD
  COMMAND "${VTHEAP_CARGO}" tree --locked --target ${rust_target} --edges normal,no-proc-macro --prefix none
          --no-dedupe --format "{lib}: {l} {r}" > "${PROJECT_BINARY_DIR}/THIRD-PARTY.txt"
  COMMAND "${CMAKE_COMMAND}" -E echo "Rust's core library: MIT OR Apache-2.0 https://github.com/rust-lang/rust"
          >> "${PROJECT_BINARY_DIR}/THIRD-PARTY.txt"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" VERBATIM)
install(FILES "${PROJECT_BINARY_DIR}/THIRD-PARTY.txt" DESTINATION "${doc_dir}")
