// An allocator of any kind, borrowed.
#ifndef VTHEAP_REF_HPP
#define VTHEAP_REF_HPP

#include <cstddef>

#include "config.hpp"
#include "dl_allocator.hpp"
#include "failure.hpp"
#include "typed.hpp"

namespace vth VTH_LOCAL {

/// A handle that owns nothing. Every owner is one too. While it is empty, each call fails or does nothing.
class ref {
public:
    constexpr ref() noexcept = default;
    constexpr ref(vth_allocator *handle) noexcept : handle_(handle) {}

    vth_allocator *get() const noexcept { return handle_; }
    explicit operator bool() const noexcept { return handle_ != nullptr; }
    friend bool operator==(ref left, ref right) noexcept { return left.handle_ == right.handle_; }
    friend bool operator!=(ref left, ref right) noexcept { return left.handle_ != right.handle_; }

    /// Null on failure.
    [[nodiscard]] void *allocate(std::size_t size, std::size_t alignment = 0) const noexcept {
        return vth_alloc_aligned(handle_, size, alignment);
    }
    /// Null on failure, which leaves the block intact.
    [[nodiscard]] void *reallocate(void *block, std::size_t size, std::size_t alignment = 0) const noexcept {
        return vth_realloc_aligned(handle_, block, size, alignment);
    }
    void deallocate(void *block) const noexcept { vth_free(handle_, block); }
    std::size_t usable_size(const void *block) const noexcept { return vth_usable_size(handle_, block); }
    bool owns(const void *address) const noexcept { return vth_owns(handle_, address); }
    void trim() const noexcept { vth_trim(handle_); }

    vth_stats stats() const noexcept {
        vth_stats counters = VTH_STATS_INIT;
        vth_get_stats(handle_, &counters);
        return counters;
    }

    /// A heap's peak and committed bytes. All is 0 for any other allocator.
    vth_usage usage() const noexcept {
        vth_usage totals = VTH_USAGE_INIT;
        vth_get_usage(handle_, &totals);
        return totals;
    }
    vth_status reset_peak() const noexcept { return vth_reset_peak(handle_); }

    /// A heap's sampling profiler: see `vth_profile_start` and `vth_profile_options`.
    vth_status start_profile(std::size_t bytes_per_sample = 0, std::size_t guarded_blocks = 0) const noexcept {
        vth_profile_options options = {sizeof(vth_profile_options), bytes_per_sample, guarded_blocks};
        return vth_profile_start_with(handle_, &options);
    }
    vth_status write_profile(const char *path) const noexcept { return vth_profile_write_folded(handle_, path); }
    vth_status stop_profile() const noexcept { return vth_profile_stop(handle_); }

    /// The allocator as your own declaration of DLAllocator, in this compiler's layout and with type
    /// information. Name the declaration's bases, if it has any, for MSVC's `dynamic_cast`.
    /// Null if there is no memory for that information.
    template <class Interface = DLAllocator, class... Bases> Interface *as() const noexcept {
        return detail::typed_dl<Interface, Bases...>(handle_, VTH_DL_NATIVE);
    }

    /// The pointer to hand to a game: `VTH_DL_GAME`, whatever the compiler. It implies `keep()`.
    void *for_game() const noexcept {
        keep();
        return vth_as_dl(handle_, VTH_DL_GAME);
    }

    /// The same pointer as your own declaration, where the compiler's offsets are the game's.
    template <class Interface, class... Bases> Interface *for_game() const noexcept {
        static_assert(VTH_DL_NATIVE == VTH_DL_MSVC || sizeof(Interface) == 0,
                      "this compiler's virtual calls would miss a game's slots: use the plain for_game()");
        keep();
        return detail::typed_dl<Interface, Bases...>(handle_, VTH_DL_GAME);
    }

    /// For a debug allocator, which any heap is under `VTHEAP_DEBUG`. Others give `VTH_WRONG_KIND`.
    vth_status check() const noexcept { return vth_debug_check(handle_); }
    vth_status write_folded(const char *path) const noexcept { return vth_debug_write_folded(handle_, path); }

    /// Moves the `malloc` and `new` of the module that holds the address onto this heap, for good.
    [[nodiscard]] vth_status redirect(const void *address_in_module) const noexcept {
        return vth_redirect(address_in_module, handle_);
    }

    /// Makes the allocator outlast its owner. `destroy()` still destroys it.
    void keep() const noexcept { vth_keep(handle_); }

protected:
    vth_allocator *handle_ = nullptr;
};

/// The process-wide heap.
inline ref default_heap() noexcept { return vth_default(); }

/// The heap with a block at this address, if any.
inline ref heap_of(const void *address) noexcept { return vth_allocator_of(address); }

namespace detail {

/// For callers that have no way to return a failure.
inline ref required(ref source) noexcept {
    if (!source)
        die("the allocator is empty: it was moved from, destroyed, or never made (see its status())");
    return source;
}

} // namespace detail
} // namespace vth

#endif
