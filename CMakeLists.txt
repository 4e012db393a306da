# Builds the library with Cargo, and offers it as vtheap::static, vtheap::shared and more. See docs/linking.md.
cmake_minimum_required(VERSION 3.21)

file(STRINGS Cargo.toml version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(vtheap VERSION ${version} DESCRIPTION "A fast, checked heap for native plugins" LANGUAGES NONE)
if(NOT CMAKE_C_COMPILER_LOADED AND NOT CMAKE_CXX_COMPILER_LOADED)
  enable_language(C) # The compiler tells which target to build for.
endif()

option(VTHEAP_INSTALL "Have `cmake --install` install vtheap" ${PROJECT_IS_TOP_LEVEL})
option(VTHEAP_EHCONT "Mark vtheap.lib as fit for /guard:ehcont, with an unstable flag of rustc" OFF)
set(VTHEAP_CARGO_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where Cargo builds vtheap")
find_program(VTHEAP_CARGO cargo HINTS ENV CARGO_HOME "$ENV{HOME}/.cargo" "$ENV{USERPROFILE}/.cargo"
  PATH_SUFFIXES bin NO_CMAKE_FIND_ROOT_PATH)
if(NOT VTHEAP_CARGO)
  message(FATAL_ERROR "Building vtheap needs Cargo: install Rust from https://rustup.rs, or set VTHEAP_CARGO. "
                      "A ready-made archive needs no Rust, as README.md explains.")
endif()

include(cmake/platform.cmake)

set(vtheap_include_dir "${PROJECT_SOURCE_DIR}/include")
set(vtheap_debugger_dir "${PROJECT_SOURCE_DIR}/debugger")
set(vtheap_lib_dir "${VTHEAP_CARGO_DIR}/${rust_target}/release")
set(vtheap_shared_dir "${vtheap_lib_dir}")

if(NOT WIN32)
  set(rustc_flags "-Clink-arg=-Wl,--no-undefined,-soname,${shared_file}")
  set(soname_command COMMAND "${CMAKE_COMMAND}" -E create_symlink ${link_file} "${vtheap_lib_dir}/${shared_file}")
elseif(VTHEAP_EHCONT AND NOT MINGW)
  # Microsoft's linker cannot tell that the library's exception handler never resumes anything.
  set(rustc_flags -Zehcont-guard)
  set(cargo_launcher "${CMAKE_COMMAND}" -E env RUSTC_BOOTSTRAP=vtheap)
endif()

# Optimised in every configuration. Cargo decides whether there is anything to do.
add_custom_target(vtheap_cargo ALL
  COMMAND ${cargo_launcher} "${VTHEAP_CARGO}" c-libraries --locked --target ${rust_target}
          --target-dir "${VTHEAP_CARGO_DIR}" -- ${rustc_flags}
  ${soname_command}
  BYPRODUCTS "${vtheap_lib_dir}/${static_file}" "${vtheap_lib_dir}/${shared_file}" "${vtheap_lib_dir}/${link_file}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

# What vtheap::malloc adds to a module. It names no C runtime, so that it suits each of Microsoft's.
add_library(vtheap_start OBJECT src/redirect/start.c)
target_include_directories(vtheap_start PRIVATE include)
target_compile_options(vtheap_start PRIVATE $<$<BOOL:${MSVC}>:/Zl>)
set_target_properties(vtheap_start PROPERTIES
  POSITION_INDEPENDENT_CODE ON INTERPROCEDURAL_OPTIMIZATION OFF MSVC_RUNTIME_LIBRARY "")
if(NOT CMAKE_C_COMPILER_LOADED)
  set_source_files_properties(src/redirect/start.c PROPERTIES LANGUAGE CXX)
endif()
set(vtheap_start_object $<TARGET_OBJECTS:vtheap_start>)

configure_file(cmake/vtheapTargets.cmake.in vtheapTargets.cmake @ONLY)
include("${PROJECT_BINARY_DIR}/vtheapTargets.cmake")
foreach(target vtheap::static vtheap::shared)
  add_dependencies(${target} vtheap_cargo)
endforeach()
add_dependencies(vtheap::malloc vtheap_start)
set_target_properties(vtheap::static vtheap::shared vtheap::malloc vtheap::liber PROPERTIES IMPORTED_GLOBAL TRUE)

if(VTHEAP_INSTALL)
  include(cmake/install.cmake)
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/package.cmake)
  endif()
endif()
