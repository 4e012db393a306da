// A standard allocator that is one DLAllocator pointer, like the games' container proxy.
#ifndef VTHEAP_ALLOCATOR_HPP
#define VTHEAP_ALLOCATOR_HPP

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory> // Microsoft's defines _ITERATOR_DEBUG_LEVEL.
#include <type_traits>

#include "ref.hpp"

namespace vth VTH_LOCAL {

/// It calls through the C form of the table, so any layout and any declaration will do, with or without
/// type information.
template <class T, vth_dl_layout Layout> class basic_allocator {
#if defined(_ITERATOR_DEBUG_LEVEL) && _ITERATOR_DEBUG_LEVEL > 0
    static_assert(Layout != VTH_DL_GAME,
                  "debug iterators add a word to each container, so a game would misread one that uses "
                  "vth::game_allocator. Define _ITERATOR_DEBUG_LEVEL=0 for the whole project, or use "
                  "vth::allocator for a container that the game never sees.");
#endif

public:
    using value_type = T;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;
    using is_always_equal = std::false_type;

    template <class U> struct rebind {
        using other = basic_allocator<U, Layout>;
    };

    basic_allocator() : basic_allocator(default_heap()) {}
    basic_allocator(const ref &source) noexcept : dl_(object_of(detail::required(source))) {}
    template <class U> basic_allocator(const basic_allocator<U, Layout> &other) noexcept : dl_(other.dl()) {}

    /// Uses anybody's DLAllocator that has this layout.
    static basic_allocator from_dl(void *dl) noexcept { return basic_allocator(raw{dl}); }

    void *dl() const noexcept { return dl_; }

    [[nodiscard]] T *allocate(std::size_t count) {
        if (count > PTRDIFF_MAX / sizeof(T)) detail::out_of_memory();
        return static_cast<T *>(
            detail::checked(methods().allocate_aligned(dl_, count * sizeof(T), alignof(T))));
    }

    void deallocate(T *block, std::size_t) noexcept { methods().deallocate(dl_, block); }

private:
    struct raw {
        void *dl;
    };
    explicit basic_allocator(raw source) noexcept : dl_(source.dl) {}

    static void *object_of(ref source) noexcept {
        return Layout == VTH_DL_GAME ? source.for_game() : vth_as_dl(source.get(), Layout);
    }

    const vth_dl_methods &methods() const noexcept {
        const std::conditional_t<Layout == VTH_DL_ITANIUM, vth_dl_itanium_vtable, vth_dl_msvc_vtable> *table;
        std::memcpy(&table, dl_, sizeof table);
        return table->methods;
    }

    void *dl_;
};

template <class T, class U, vth_dl_layout Layout>
bool operator==(const basic_allocator<T, Layout> &left, const basic_allocator<U, Layout> &right) noexcept {
    return left.dl() == right.dl();
}

template <class T, class U, vth_dl_layout Layout>
bool operator!=(const basic_allocator<T, Layout> &left, const basic_allocator<U, Layout> &right) noexcept {
    return !(left == right);
}

/// Holds a DLAllocator in this compiler's layout.
template <class T> using allocator = basic_allocator<T, VTH_DL_NATIVE>;

/// Holds what `for_game()` gives, for containers that a game's own code will grow or free.
template <class T> using game_allocator = basic_allocator<T, VTH_DL_GAME>;

} // namespace vth

#endif
