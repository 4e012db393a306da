// Move-only owners of allocators.
#ifndef VTHEAP_OWNERS_HPP
#define VTHEAP_OWNERS_HPP

#include <cstddef>
#include <type_traits>
#include <utility>

#include "ref.hpp"

namespace vth VTH_LOCAL {

/// Owns an allocator of any kind. A constructor that fails leaves it empty, and `status()` says why.
class owner : public ref {
public:
    explicit owner(vth_allocator *adopted) noexcept : ref(adopted) {}
    owner(owner &&other) noexcept : ref(other.detach()), status_(other.status_) {}

    owner &operator=(owner &&other) noexcept {
        owner previous(std::move(other));
        std::swap(handle_, previous.handle_);
        status_ = previous.status_;
        return *this;
    }

    /// See `vth_release`: an allocator with live blocks is reported, and stays usable.
    ~owner() { vth_release(handle_); }

    /// How its construction went.
    vth_status status() const noexcept { return status_; }

    /// Releases the allocator now, live blocks included. After `VTH_IN_USE` nothing has changed.
    vth_status destroy() noexcept {
        vth_status result = vth_destroy(handle_);
        if (result != VTH_IN_USE) handle_ = nullptr;
        return result;
    }

    /// Gives up ownership, as to a host that will `delete` the allocator.
    vth_allocator *detach() noexcept { return std::exchange(handle_, nullptr); }

protected:
    explicit owner(vth_status failure) noexcept : status_(failure) {}

    template <class Create, class... Arguments> owner(Create *create, Arguments... arguments) noexcept {
        status_ = create(arguments..., &handle_);
    }

private:
    vth_status status_ = VTH_OK;
};

class heap : public owner {
public:
    heap() noexcept : heap(nullptr) {}
    /// The name is for reports. Capacity 0 is no limit.
    explicit heap(const char *name, std::size_t capacity = 0) noexcept : heap(named(name, capacity)) {}
    explicit heap(const vth_heap_options &options) noexcept : owner(vth_heap_new, &options) {}

private:
    static vth_heap_options named(const char *name, std::size_t capacity) noexcept {
        vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
        options.name = name;
        options.capacity = capacity;
        return options;
    }
};

/// Its blocks end with it, since it cannot know which of them are still in use.
class arena : public owner {
public:
    explicit arena(ref parent = default_heap()) noexcept : owner(vth_arena_new, parent.get()) {}
    arena(void *buffer, std::size_t size) noexcept : owner(vth_arena_in, buffer, size) {}

    vth_status reset() noexcept { return vth_arena_reset(handle_); }
};

/// Borrows a DLAllocator object, which must outlive it.
class dl_adapter : public owner {
public:
    /// An object of this compiler's making.
    template <class Interface, class = std::enable_if_t<std::is_polymorphic_v<Interface>>>
    explicit dl_adapter(Interface &dl) noexcept : dl_adapter(&dl, VTH_DL_NATIVE) {}
    /// Give a game's allocator as `VTH_DL_GAME`.
    dl_adapter(void *dl, vth_dl_layout layout) noexcept : owner(vth_from_dl, dl, layout) {}
};

/// The `*2` slots allocate from `second`.
class pair : public owner {
public:
    pair(ref first, ref second) noexcept : owner(vth_pair_new, first.get(), second.get()) {}
};

/// The host's containers keep its address, so only `destroy()` ends it.
class takeover : public owner {
public:
    takeover(ref ours, ref previous) noexcept : owner(vth_takeover_new, ours.get(), previous.get()) {
        keep();
    }

    vth_status retire() noexcept { return vth_takeover_retire(handle_); }
};

class debug : public owner {
public:
    explicit debug(ref inner, const vth_debug_options &options = VTH_DEBUG_OPTIONS_INIT) noexcept
        : owner(vth_debug_new, inner.get(), &options) {}
};

} // namespace vth

#endif
