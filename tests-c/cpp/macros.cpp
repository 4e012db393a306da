// The headers after the macros of a Visual Studio project: all of windows.h, and the debug heap's.
#define _CRTDBG_MAP_ALLOC
#include <cstdlib>

#include <crtdbg.h>
#include <malloc.h>
#include <windows.h>

// Only Microsoft's crtdbg.h has these, and only in a debug build.
#ifndef malloc
#define malloc(size) debug_malloc(size, __LINE__)
#define realloc(block, size) debug_realloc(block, size, __LINE__)
#define free(block) debug_free(block, __LINE__)
#define _aligned_free(block) debug_aligned_free(block, __LINE__)
#endif

#include <vtheap/global_new.hpp>

#define new new (__FILE__, __LINE__)
#include <vtheap.hpp>
#ifndef new
#error "vtheap.hpp must leave the user's macro in place"
#endif
#undef new

#include "instances.cpp"
