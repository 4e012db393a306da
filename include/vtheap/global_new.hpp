// Replaces every form of global new and delete with the default heap's. Include it in exactly one source
// file of a program or a Windows DLL, as docs/cpp-api.md describes. A Linux shared object that includes it
// fails to link, and takes vtheap::malloc instead.
#ifndef VTHEAP_GLOBAL_NEW_HPP
#define VTHEAP_GLOBAL_NEW_HPP

#include <cstddef>
#include <cstdlib>
#include <new>

#ifdef _WIN32
#include <malloc.h>
#endif

#include "config.hpp"
#include "failure.hpp"

namespace vth VTH_LOCAL {
namespace detail {

/// The loader may bind a shared object's calls to other operators than its own. Only a program can reach a
/// thread-local variable in this way, so the linker stops a shared object here, and prints the name.
inline void refuse_shared_object() noexcept {
#ifdef __ELF__
    __attribute__((tls_model("local-exec"), unused)) static thread_local volatile bool
        global_new_hpp_is_not_for_a_shared_object_so_link_vtheap_malloc_instead;
    global_new_hpp_is_not_for_a_shared_object_so_link_vtheap_malloc_instead = true;
#endif
}

/// Null once there is no new_handler left to try.
inline void *allocate_or_handle(std::size_t size, std::align_val_t alignment) {
    for (;;) {
        void *block = vth_alloc_aligned(vth_default(), size, static_cast<std::size_t>(alignment));
        if (block) return block;
        refuse_shared_object();
        std::new_handler handler = std::get_new_handler();
        if (!handler) return nullptr;
        handler();
    }
}

inline void *new_block(std::size_t size, std::align_val_t alignment = {}) {
    return checked(allocate_or_handle(size, alignment));
}

inline void *new_block_or_null(std::size_t size, std::align_val_t alignment = {}) noexcept {
#if VTH_HAS_EXCEPTIONS
    try {
        return allocate_or_handle(size, alignment);
    } catch (...) {
        return nullptr;
    }
#else
    return allocate_or_handle(size, alignment);
#endif
}

/// A block that is not ours came from the standard operator new of another module.
inline void delete_block(void *block) noexcept {
    if (!vth_free_if_ours(block)) (std::free)(block);
}

inline void delete_aligned(void *block) noexcept {
#ifdef _WIN32
    if (!vth_free_if_ours(block)) (_aligned_free)(block);
#else
    delete_block(block);
#endif
}

} // namespace detail
} // namespace vth

// Valgrind puts its own operators in place of these, so no copy of one may be left in a caller. So do those of
// Clang's sanitizers whose operators cannot be overridden.
#ifdef __has_feature
#if __has_feature(thread_sanitizer) || __has_feature(memory_sanitizer) || \
    (__has_feature(leak_sanitizer) && !__has_feature(address_sanitizer))
#define VTH_OPERATOR __attribute__((weak))
#endif
#endif
#if defined(VTH_OPERATOR)
#elif !defined(__ELF__)
#define VTH_OPERATOR
#elif defined(__clang__)
#define VTH_OPERATOR __attribute__((noinline))
#else
#define VTH_OPERATOR __attribute__((noipa))
#endif

VTH_OPERATOR void *operator new(std::size_t size) { return vth::detail::new_block(size); }
VTH_OPERATOR void *operator new[](std::size_t size) { return vth::detail::new_block(size); }
VTH_OPERATOR void *operator new(std::size_t size, std::align_val_t alignment) {
    return vth::detail::new_block(size, alignment);
}
VTH_OPERATOR void *operator new[](std::size_t size, std::align_val_t alignment) {
    return vth::detail::new_block(size, alignment);
}
VTH_OPERATOR void *operator new(std::size_t size, const std::nothrow_t &) noexcept {
    return vth::detail::new_block_or_null(size);
}
VTH_OPERATOR void *operator new[](std::size_t size, const std::nothrow_t &) noexcept {
    return vth::detail::new_block_or_null(size);
}
VTH_OPERATOR void *operator new(std::size_t size, std::align_val_t alignment, const std::nothrow_t &) noexcept {
    return vth::detail::new_block_or_null(size, alignment);
}
VTH_OPERATOR void *operator new[](std::size_t size, std::align_val_t alignment, const std::nothrow_t &) noexcept {
    return vth::detail::new_block_or_null(size, alignment);
}

VTH_OPERATOR void operator delete(void *block) noexcept { vth::detail::delete_block(block); }
VTH_OPERATOR void operator delete[](void *block) noexcept { vth::detail::delete_block(block); }
VTH_OPERATOR void operator delete(void *block, std::size_t) noexcept { vth::detail::delete_block(block); }
VTH_OPERATOR void operator delete[](void *block, std::size_t) noexcept { vth::detail::delete_block(block); }
VTH_OPERATOR void operator delete(void *block, const std::nothrow_t &) noexcept {
    vth::detail::delete_block(block);
}
VTH_OPERATOR void operator delete[](void *block, const std::nothrow_t &) noexcept {
    vth::detail::delete_block(block);
}

VTH_OPERATOR void operator delete(void *block, std::align_val_t) noexcept {
    vth::detail::delete_aligned(block);
}
VTH_OPERATOR void operator delete[](void *block, std::align_val_t) noexcept {
    vth::detail::delete_aligned(block);
}
VTH_OPERATOR void operator delete(void *block, std::size_t, std::align_val_t) noexcept {
    vth::detail::delete_aligned(block);
}
VTH_OPERATOR void operator delete[](void *block, std::size_t, std::align_val_t) noexcept {
    vth::detail::delete_aligned(block);
}
VTH_OPERATOR void operator delete(void *block, std::align_val_t, const std::nothrow_t &) noexcept {
    vth::detail::delete_aligned(block);
}
VTH_OPERATOR void operator delete[](void *block, std::align_val_t, const std::nothrow_t &) noexcept {
    vth::detail::delete_aligned(block);
}

#undef VTH_OPERATOR

#endif
