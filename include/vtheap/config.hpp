// What the compiler offers, and the C interface.
#ifndef VTHEAP_CONFIG_HPP
#define VTHEAP_CONFIG_HPP

// MSVC keeps __cplusplus at 1997 unless it is told otherwise.
#if __cplusplus < 201703L && !(defined(_MSVC_LANG) && _MSVC_LANG >= 201703L)
#error "vtheap.hpp needs C++17 or later: compile with /std:c++17 or -std=c++17."
#endif

#include "../vtheap.h"

#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
#define VTH_HAS_EXCEPTIONS 1
#else
#define VTH_HAS_EXCEPTIONS 0
#endif

// Under /GR-, clang-cl defines __cpp_rtti although its objects have no type information.
#if defined(_CPPRTTI) || (defined(__cpp_rtti) && !defined(_MSC_VER))
#define VTH_HAS_RTTI 1
#else
#define VTH_HAS_RTTI 0
#endif

// Keeps the loader from binding a module's inline functions to another's, which may call another copy of
// the library. Not hidden, since GCC would then warn of each user's class that has a member of ours.
#ifndef VTH_LOCAL
#ifdef __ELF__
#define VTH_LOCAL __attribute__((visibility("protected")))
#else
#define VTH_LOCAL
#endif
#endif

#endif
