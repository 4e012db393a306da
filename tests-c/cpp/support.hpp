// What the tests of the C++ header share.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <typeinfo>

#include "testing.h"
#include <vtheap/config.hpp>

// The rig's MSVC ABI has libstdc++'s headers but not its library, so no std::pmr and no std::bad_alloc.
#if defined(_MSC_VER) && defined(__GLIBCXX__)
#define HAS_CXX_LIBRARY 0
#else
#define HAS_CXX_LIBRARY 1
#endif

// With Microsoft's debug iterators, game_allocator is refused and even an empty container holds a block.
#if defined(_ITERATOR_DEBUG_LEVEL) && _ITERATOR_DEBUG_LEVEL > 0
#define HAS_DEBUG_ITERATORS 1
#else
#define HAS_DEBUG_ITERATORS 0
#endif

#if defined(__cpp_exceptions) && HAS_CXX_LIBRARY
#define CHECK_BAD_ALLOC(...) CHECK(throws<std::bad_alloc>([&] { (void)(__VA_ARGS__); }))
#else
#define CHECK_BAD_ALLOC(...) (void)0
#endif

#ifdef __cpp_exceptions
template <class Exception, class Body> bool throws(Body body) {
    try {
        body();
    } catch (const Exception &) {
        return true;
    }
    return false;
}
#endif

// Hides where a pointer came from, so that the compiler can fold away neither a check nor an allocation.
template <class T> T *opaque(T *pointer) {
    T *volatile hidden = pointer;
    return hidden;
}

inline bool is_aligned(const void *address, std::size_t alignment) {
    return reinterpret_cast<std::uintptr_t>(opaque(address)) % alignment == 0;
}

inline std::size_t live_blocks(vth_allocator *allocator) {
    vth_stats stats = VTH_STATS_INIT;
    CHECK(vth_get_stats(allocator, &stats) == VTH_OK);
    return stats.live_blocks;
}

// Whether `release` gives blocks back to the allocator behind `allocate`, which then hands an address out again.
template <class Allocate, class Release> bool gets_blocks_back(Allocate allocate, Release release) {
    constexpr int ROUNDS = 2000;
    std::uintptr_t seen[ROUNDS];
    bool reused = false;
    for (int round = 0; round < ROUNDS && !reused; round++) {
        void *block = allocate();
        seen[round] = reinterpret_cast<std::uintptr_t>(block);
        for (int earlier = 0; earlier < round; earlier++) reused |= seen[earlier] == seen[round];
        release(block);
    }
    return reused;
}

// Takes the library's reports while it lives. Each must be claimed by `saw`.
class Reports {
public:
    Reports() { vth_set_report_handler(record, this); }
    ~Reports() {
        vth_set_report_handler(nullptr, nullptr);
        if (count_ > 0) fprintf(stderr, "unexpected: %s\n", message_);
        CHECK(count_ == 0);
    }

    bool saw(vth_report_kind kind, std::string_view text) {
        bool matches = count_ == 1 && kind_ == kind && std::string_view(message_).find(text) != text.npos;
        if (!matches) fprintf(stderr, "%d report(s), ending with: %s\n", count_, message_);
        count_ = 0;
        return matches;
    }
    bool none() const { return count_ == 0; }

private:
    static void record(const vth_report *report, void *context) {
        Reports &self = *static_cast<Reports *>(context);
        self.count_++;
        self.kind_ = report->kind;
        snprintf(self.message_, sizeof self.message_, "%s", report->message);
    }

    int count_ = 0;
    vth_report_kind kind_ = 0;
    char message_[512] = "";
};

#if VTH_HAS_RTTI
#if !HAS_CXX_LIBRARY
// libstdc++'s std::type_info has the wrong layout here, so these ask the C runtime as Microsoft's does.
extern "C" int __std_type_info_compare(const void *, const void *);
inline bool same_type(const std::type_info &left, const std::type_info &right) {
    auto data = [](const std::type_info &type) { return reinterpret_cast<void *const *>(&type) + 1; };
    return __std_type_info_compare(data(left), data(right)) == 0;
}
#else
inline bool same_type(const std::type_info &left, const std::type_info &right) { return left == right; }
#endif

template <class Expected, class Interface> bool has_type(Interface *object) {
    return same_type(typeid(*object), typeid(Expected));
}
#endif
