// A host program: `host SCENARIO PLUGIN...` runs one scenario. It passes if it prints "finished" and exits
// with 0.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>

#include "library.hpp"
#include "threads.hpp"
#include "usage.hpp"

struct Scenario {
    const char *name;
    void (*run)();
    const Scenario *next;
    Scenario(const char *name, void (*run)());
};

#define SCENARIO(name)                                                                                       \
    static void name();                                                                                      \
    static const Scenario name##_entry(#name, name);                                                         \
    static void name()

// The shape of a scenario that has several. Each gets a process of its own: the variable SHAPE is its index,
// and the output says whether another follows.
template <class Shape> Shape one_of(std::initializer_list<Shape> shapes) {
    const char *text = getenv("SHAPE");
    size_t index = text ? atoi(text) : 0;
    CHECK(index < shapes.size());
    printf("shape %zu%s\n", index, index + 1 < shapes.size() ? ", and another follows" : "");
    return shapes.begin()[index];
}

class Random {
    uint64_t state;

public:
    explicit Random(uint64_t seed) : state(seed * 0x9E3779B97F4A7C15 + 1) {}
    size_t below(size_t limit) {
        state = state * 6364136223846793005 + 1442695040888963407;
        return (state >> 32) * limit >> 32;
    }
    // From 16 to `16 << doublings`, with each doubling as likely as the next.
    size_t size(int doublings) {
        size_t least = size_t(16) << below(doublings);
        return least + below(least);
    }
};

// A block whose ends show whether anything else has written to it.
struct Marked {
    unsigned char *start = nullptr;
    size_t size = 0;

    Marked() = default;
    Marked(void *block, size_t bytes) : start(static_cast<unsigned char *>(block)), size(bytes) {
        CHECK(start);
        memcpy(start, &start, sizeof(void *));
        memcpy(start + size - sizeof size, &size, sizeof size);
    }
    void *checked() const {
        CHECK(!start || !memcmp(start, &start, sizeof(void *)));
        CHECK(!start || !memcmp(start + size - sizeof size, &size, sizeof size));
        return start;
    }
};

using Blocks = std::vector<void *>;

// Writes to each page of a block.
inline void *touch(void *block, size_t size) {
    CHECK(block);
    for (size_t offset = 0; offset < size; offset += 4096) static_cast<volatile char *>(block)[offset] = 1;
    return block;
}

// An allocator, and the copy of the library that made it.
struct Heap {
    Library library;
    vth_allocator *handle = nullptr;

    static Heap make(Library library = {}, const vth_heap_options *options = nullptr);
    // In a region that is never freed.
    static Heap in_region(size_t size);
    void *try_allocate(size_t size) const { return library.alloc(handle, size); }
    Marked allocate(size_t size) const { return {try_allocate(size), size}; }
    void free(const Marked &block) const { library.free(handle, block.checked()); }
    void *touched(size_t size) const { return touch(try_allocate(size), size); }
    // Leaves null in each slot.
    void free_all(Blocks &blocks) const;
    vth_stats stats() const;
    size_t live_blocks() const { return stats().live_blocks; }
    // Allocates and frees small and large blocks, checks their contents, and leaves none.
    void churn(int blocks = 200) const;
    // Up to four seconds of one small block at a time, which the thread's cache can always supply. It stops
    // early once the process's memory is down to `enough`.
    void use_lightly(long long enough) const;
    void destroy(vth_status expected = VTH_OK) const { CHECK(library.destroy(handle) == expected); }
};

// What threads cost when they do nothing. Wine commits megabytes of stack for each.
inline long long idle_threads_memory(int count) {
    Usage before = usage();
    Sleepers idle(count, [](int) {});
    return usage().memory - before.memory;
}

// Counts the reports of the host's copy of the library, and keeps the last.
struct Reports {
    static inline std::atomic<int> count;
    static inline vth_report_kind kind;
    static inline const void *address;

    // Starts from zero.
    static void listen();
};

struct Plugin {
    // Each of these files has, or is linked to, a copy of the library.
    static inline char **paths;
    static inline int count;
    // What every plugin does when the loader calls it.
    static inline void (*on_event)(Event, Library) = [](Event, Library) {};

    const char *path;
    void *module;
    Library library;
    const char *inside_library;

    explicit Plugin(int index = 0);
    void close() const { plugin_close(module); }
    // Whether its copy of the library is still in memory.
    bool is_mapped() const;
};

// Holds "finished" back until `finish_late` has been called that many times, after `main` has returned.
void expect_late_finishes(int count);
void finish_late();
