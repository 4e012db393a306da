// What is using the memory: walks, lists and observers that take any callable. docs/debugging.md is the manual.
#ifndef VTHEAP_INSPECT_HPP
#define VTHEAP_INSPECT_HPP

#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include "ref.hpp"

namespace vth VTH_LOCAL {
namespace detail {

/// Asks again until all the rows fit. There are none after a failure.
template <class Row, class List> std::vector<Row> all_rows(List list) {
    std::vector<Row> rows;
    for (std::size_t count = 0; list(rows.data(), rows.size(), &count) == VTH_OK;) {
        bool fitted = count <= rows.size();
        rows.resize(count);
        if (fitted) return rows;
    }
    return {};
}

} // namespace detail

/// A heap's table by size, from the smallest up. It is empty for any other allocator.
inline std::vector<vth_size_class> size_classes(ref heap) {
    return detail::all_rows<vth_size_class>([=](vth_size_class *rows, std::size_t capacity, std::size_t *count) {
        return vth_get_size_classes(heap.get(), rows, capacity, count);
    });
}

/// The live allocators, oldest first.
inline std::vector<vth_allocator_info> allocators() {
    return detail::all_rows<vth_allocator_info>(vth_list_allocators);
}

/// Calls `visit(block, size)` for each live block, as `vth_walk` does. It may return false to stop, and may not throw.
template <class Visit> vth_status walk(ref allocator, Visit visit) noexcept {
    auto call = [](void *block, std::size_t size, void *context) noexcept -> bool {
        Visit &function = *static_cast<Visit *>(context);
        if constexpr (std::is_void_v<decltype(function(block, size))>)
            return function(block, size), true;
        else
            return function(block, size);
    };
    return vth_walk(allocator.get(), call, &visit);
}

/// Prints what every allocator holds, to standard error and to the Windows debugger.
inline vth_status print_usage() noexcept { return vth_print_usage(nullptr, nullptr); }

/// The same, by calling `print(line)` for each line.
template <class Print> vth_status print_usage(Print print) noexcept {
    auto call = [](const char *line, void *context) noexcept { (*static_cast<Print *>(context))(line); };
    return vth_print_usage(call, &print);
}

/// While it lives, a heap calls `allocated(block, size)` and `freed(block, size)`, as `vth_observe` describes.
/// The heap must outlive it.
template <class Allocated, class Freed> class observer {
public:
    observer(ref heap, Allocated allocated, Freed freed)
        : heap_(heap), allocated_(std::move(allocated)), freed_(std::move(freed)),
          status_(vth_observe(heap.get(), on_allocated, on_freed, this)) {}
    observer(const observer &) = delete;
    observer &operator=(const observer &) = delete;
    ~observer() { vth_observe(heap_.get(), nullptr, nullptr, nullptr); }

    vth_status status() const noexcept { return status_; }

private:
    static void on_allocated(void *block, std::size_t size, void *self) noexcept {
        static_cast<observer *>(self)->allocated_(block, size);
    }
    static void on_freed(void *block, std::size_t size, void *self) noexcept {
        static_cast<observer *>(self)->freed_(block, size);
    }

    ref heap_;
    Allocated allocated_;
    Freed freed_;
    vth_status status_;
};

} // namespace vth

#endif
