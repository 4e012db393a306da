// vtheap for C++17: header-only, and usable without exceptions or RTTI. MIT OR Apache-2.0.
// docs/cpp-api.md is the manual. <vtheap/global_new.hpp> is opt-in, and so is not included here.
#ifndef VTHEAP_HPP
#define VTHEAP_HPP

// Code that hunts leaks with Microsoft's debug heap often makes `new` a macro.
#pragma push_macro("new")
#undef new

#include "vtheap/allocator.hpp"
#include "vtheap/dl_allocator.hpp"
#include "vtheap/heap_object.hpp"
#include "vtheap/inspect.hpp"
#include "vtheap/memory_resource.hpp"
#include "vtheap/mt.hpp"
#include "vtheap/owners.hpp"
#include "vtheap/ref.hpp"
#include "vtheap/smart_pointers.hpp"

#pragma pop_macro("new")

#endif
