// A stand-in for libER, with its names and with its split between headers and the library. Two functions of the
// library are behind all of its memory, and its users declare them without dllimport.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <vtheap/dl_allocator.hpp>

#ifdef LIBERAPI_EXPORT
#define LIBERAPI __declspec(dllexport)
#else
#define LIBERAPI
#endif

namespace from {
namespace DLKR {
class DLAllocator : public vth::DLAllocator {};
LIBERAPI DLAllocator &get_base_allocator() noexcept;
LIBERAPI DLAllocator &get_dlallocator_of(const void *address) noexcept;
} // namespace DLKR

template <class T> struct allocator {
    using value_type = T;
    DLKR::DLAllocator *source = &DLKR::get_base_allocator();

    allocator() = default;
    template <class U> allocator(const allocator<U> &other) : source(other.source) {}
    T *allocate(std::size_t count) { return static_cast<T *>(source->allocate_aligned(count * sizeof(T), alignof(T))); }
    void deallocate(T *block, std::size_t) { source->deallocate(block); }
    bool operator==(const allocator &) const = default;
};

// Calls the function a frame later, in the game. The stand-in calls it at once.
LIBERAPI void request_delete(void (*destroy)(void *), void *object);

// It carries no allocator, and finds one by the object's address.
template <class T> struct delay_delete {
    void operator()(T *object) const {
        request_delete([](void *it) { static_cast<T *>(it)->~T(), DLKR::get_dlallocator_of(it).deallocate(it); }, object);
    }
};

template <class T> using vector = std::vector<T, allocator<T>>;
template <class T> using unique_ptr = std::unique_ptr<T, delay_delete<T>>;
template <class T> unique_ptr<T> make_unique() { return unique_ptr<T>(new (allocator<T>().allocate(1)) T()); }
} // namespace from
