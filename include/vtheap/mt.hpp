// mtcore's Allocator::VTable, in both directions.
//
// mtcore's source is not available to this project, only its documentation. So the table's type is a
// template parameter, and so is the conversion of the Result that `deinit` returns. The user's compiler
// builds the thunks, and thereby settles whether that comes back in a register or by hidden pointer.
//
// The parentheses round `malloc`, `realloc` and `free` keep _CRTDBG_MAP_ALLOC's macros from expanding.
#ifndef VTHEAP_MT_HPP
#define VTHEAP_MT_HPP

#include <cstddef>
#include <cstdlib>
#include <new>
#include <utility>

#include "owners.hpp"

namespace vth VTH_LOCAL {
namespace detail {

/// Unlike vth_destroy, the table's own `deinit` never unloads the code that called it.
template <class Result, auto ToResult> Result deinit_as(void *state) {
    return ToResult(vth_as_mt(static_cast<vth_allocator *>(state)).vtable->deinit(state));
}

} // namespace detail

/// A user's table, and the state that its functions must be given.
template <class VTable> struct mt_allocator {
    VTable vtable;
    void *state;
};

/// A table with no `deinit`, for an allocator that keeps its owner.
template <class VTable> mt_allocator<VTable> lend_as_mt(ref source) noexcept {
    vth_mt_allocator ours = vth_as_mt(detail::required(source).get());
    mt_allocator<VTable> theirs{{}, ours.state};
    theirs.vtable.alloc = ours.vtable->alloc;
    theirs.vtable.realloc = ours.vtable->realloc;
    theirs.vtable.free = ours.vtable->free;
    theirs.vtable.deinit = nullptr;
    return theirs;
}

/// A table whose `deinit` destroys the allocator, and returns `ToResult(status)`.
template <class VTable, auto ToResult> mt_allocator<VTable> give_as_mt(owner source) noexcept {
    using result = decltype(std::declval<VTable &>().deinit(nullptr));
    mt_allocator<VTable> theirs = lend_as_mt<VTable>(source.detach());
    theirs.vtable.deinit = &detail::deinit_as<result, ToResult>;
    return theirs;
}

/// A user's table as a complete allocator. The table is copied. Calls to it are made under a lock, unless
/// it is `thread_safe`.
class mt_adapter : public owner {
public:
    /// Never calls `deinit`.
    template <class VTable>
    static mt_adapter borrow(const VTable &vtable, void *state, bool thread_safe = false) noexcept {
        return mt_adapter({vtable.alloc, vtable.realloc, vtable.free, nullptr}, state, false, thread_safe);
    }

    /// Calls `deinit` once, when the adapter is destroyed, and passes `ToStatus(result)` on: zero for
    /// success. If this call fails, the table stays the caller's.
    template <auto ToStatus, class VTable>
    static mt_adapter adopt(const VTable &vtable, void *state, bool thread_safe = false) noexcept {
        using box = boxed<VTable, ToStatus>;
        if (!vtable.deinit) return borrow(vtable, state, thread_safe);
        void *room = (std::malloc)(sizeof(box));
        if (!room) return mt_adapter(VTH_NO_MEMORY);
        vth_mt_vtable thunks = {vtable.alloc ? &box::allocate : nullptr,
                                vtable.realloc ? &box::reallocate : nullptr,
                                vtable.free ? &box::deallocate : nullptr, &box::deinit};
        mt_adapter adapter(thunks, ::new (room) box{vtable, state}, true, thread_safe);
        if (!adapter) (std::free)(room);
        return adapter;
    }

private:
    /// A thunk for `deinit` needs the table as well as its state, so this stands in for the state.
    template <class VTable, auto ToStatus> struct boxed {
        VTable vtable;
        void *state;

        static const boxed &at(void *box) { return *static_cast<boxed *>(box); }
        static void *allocate(void *box, std::size_t size) {
            return at(box).vtable.alloc(at(box).state, size);
        }
        static void *reallocate(void *box, void *block, std::size_t size) {
            return (at(box).vtable.realloc)(at(box).state, block, size);
        }
        static void deallocate(void *box, void *block) { (at(box).vtable.free)(at(box).state, block); }
        static vth_status deinit(void *box) {
            boxed last = at(box);
            (std::free)(box);
            return ToStatus(last.vtable.deinit(last.state));
        }
    };

    explicit mt_adapter(vth_status failure) noexcept : owner(failure) {}
    mt_adapter(const vth_mt_vtable &vtable, void *state, bool owns, bool thread_safe) noexcept
        : mt_adapter({&vtable, state}, {sizeof(vth_mt_options), owns, thread_safe}) {}
    mt_adapter(vth_mt_allocator mt, const vth_mt_options &options) noexcept
        : owner(vth_from_mt, mt, &options) {}
};

} // namespace vth

#endif
