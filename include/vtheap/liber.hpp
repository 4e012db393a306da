// Puts a libER mod's from:: containers and pointers on a heap. Include it in exactly one source file of the mod,
// or link the CMake target vtheap::liber. It works with static libER and with its DLL. See docs/modding.md.
//
// libER gets all its memory from two functions, and a linker prefers the definitions here to those in a library.
// They are in one file because they must change together: with only the first, from::unique_ptr would hand our
// block to the C runtime.
#ifndef VTHEAP_LIBER_HPP
#define VTHEAP_LIBER_HPP

#ifndef _MSC_VER
#error "libER and the game need Microsoft's C++ ABI: compile the mod with cl.exe or clang-cl"
#endif
#ifdef LIBERAPI_EXPORT
#error "include <vtheap/liber.hpp> in the mod, not in libER's own build, and link libER or libER_static"
#endif

#include <dantelion2/system.hpp>
#include <detail/functions.hpp>
#include <memory/from_allocator.hpp>

#include "ref.hpp"

#include <windows.h>

/// The most bytes that the mod's containers and pointers may hold. 0 means no limit.
#ifndef VTH_LIBER_CAPACITY
#define VTH_LIBER_CAPACITY 0
#endif

namespace vth {
namespace detail {

inline void liber_check(vth_status status) noexcept {
    if (status != VTH_OK) die(vth_status_message(status));
}

/// A container that the game holds may outlive the mod, so no allocator here is ever destroyed.
inline from::DLKR::DLAllocator &liber_face(ref source) noexcept {
    auto *face = source.for_game<from::DLKR::DLAllocator>();
    if (!face) liber_check(VTH_NO_MEMORY);
    return *face;
}

template <class Function> Function *from_ucrt(const char *name) noexcept {
    static const HMODULE runtime = LoadLibraryW(L"ucrtbase.dll");
    return reinterpret_cast<Function *>(reinterpret_cast<void (*)()>(GetProcAddress(runtime, name)));
}

/// What libER's own base allocator draws on, in its DLL and in other mods.
inline constexpr vth_mt_vtable LIBER_RUNTIME = {
    [](void *, std::size_t size) { return from_ucrt<void *(std::size_t, std::size_t)>("_aligned_malloc")(size, 16); },
    [](void *, void *block, std::size_t size) {
        return from_ucrt<void *(void *, std::size_t, std::size_t)>("_aligned_realloc")(block, size ? size : 1, 16);
    },
    [](void *, void *block) { from_ucrt<void(void *)>("_aligned_free")(block); },
    nullptr,
};

} // namespace detail

/// The heap of the mod's containers and pointers. Other source files may declare it and call it.
vth_allocator *liber_heap() noexcept {
    static vth_allocator *const heap = [] {
        vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
        options.name = "libER";
        options.capacity = VTH_LIBER_CAPACITY;
        vth_allocator *made = nullptr;
        detail::liber_check(vth_heap_new(&options, &made));
        return made;
    }();
    return heap;
}

} // namespace vth

from::DLKR::DLAllocator &from::DLKR::get_base_allocator() noexcept {
    static DLAllocator &base = vth::detail::liber_face(vth::liber_heap());
    return base;
}

from::DLKR::DLAllocator &from::DLKR::get_dlallocator_of(const void *address) noexcept {
    if (vth_allocator *owner = vth_allocator_of(address))
        return owner == vth::liber_heap() ? get_base_allocator() : vth::detail::liber_face(owner);
    if (DLSY::is_system_initialized())
        return *liber::function<"DLKR::DLAllocator::get_dlallocator_of", DLAllocator *>::call(address);

    // Before the game is up, any other block is from libER's own base allocator. A takeover sends it back there.
    static DLAllocator &either = vth::detail::liber_face([] {
        vth_allocator *runtime = nullptr, *takeover = nullptr;
        vth::detail::liber_check(vth_from_mt({&vth::detail::LIBER_RUNTIME, nullptr}, nullptr, &runtime));
        vth::detail::liber_check(vth_takeover_new(vth::liber_heap(), runtime, &takeover));
        return takeover;
    }());
    return either;
}

#endif
