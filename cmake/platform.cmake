# What differs between systems: Rust's target, the files that it makes, and what the static one needs.
# `shared_file` is loaded at run time, and `link_file` is its name for the linker.

# The header refuses a target that the library does not support. CMAKE_SYSTEM_PROCESSOR would not do:
# with Visual Studio's `-A` or Clang's `--target`, it still names the host's processor.
function(vtheap_check_target)
  set(probe "${PROJECT_BINARY_DIR}/probe/target.c")
  if(NOT CMAKE_C_COMPILER_LOADED)
    string(APPEND probe pp)
  endif()
  file(WRITE "${probe}" "#include <vtheap.h>\n")
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  try_compile(VTHEAP_TARGET_IS_SUPPORTED "${PROJECT_BINARY_DIR}/probe" "${probe}"
    CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${PROJECT_SOURCE_DIR}/include" OUTPUT_VARIABLE log)
  if(NOT VTHEAP_TARGET_IS_SUPPORTED)
    message(FATAL_ERROR "vtheap cannot be built for this compiler's target:\n${log}")
  endif()
endfunction()
vtheap_check_target()

# Before 1.0, a minor version may break the interface.
if(PROJECT_VERSION_MAJOR EQUAL 0)
  set(abi_version 0.${PROJECT_VERSION_MINOR})
  set(compatibility SameMinorVersion)
else()
  set(abi_version ${PROJECT_VERSION_MAJOR})
  set(compatibility SameMajorVersion)
endif()

if(WIN32 AND NOT MINGW)
  set(rust_target x86_64-pc-windows-msvc)
  set(static_file vtheap.lib)
  set(link_file vtheap.dll.lib)
  set(static_link_options "") # Microsoft's linker exports only what it is asked to.
else()
  set(static_file libvtheap.a)
  set(static_link_options "-Wl,--exclude-libs,${static_file}")
  if(MINGW)
    set(rust_target x86_64-pc-windows-gnu)
    set(link_file libvtheap.dll.a)
  else()
    set(rust_target x86_64-unknown-linux-gnu)
    set(link_file libvtheap.so)
    # Reports find call stacks through this index, which GCC leaves out of a program linked with -static.
    string(APPEND static_link_options ",--eh-frame-hdr")
  endif()
endif()

# The system libraries leave out those that every compiler adds.
if(WIN32)
  set(shared_file vtheap.dll)
  set(system_libraries ntdll)
else()
  set(shared_file ${link_file}.${abi_version})
  set(system_libraries m rt pthread dl)
endif()
