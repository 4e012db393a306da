// The profiler, its guard pages, the observer and the questions about a heap's memory.
// Usage: inspect CASE [FILE]
#include <vtheap.hpp>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <vector>

#include "../testing.h"

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

namespace {

constexpr std::size_t MiB = 1 << 20;
const char *file;

struct Random {
    std::uint64_t state;
    std::size_t below(std::size_t limit) {
        state = state * 6364136223846793005 + 1442695040888963407;
        return (state >> 33) % limit;
    }
};

template <class Body> test_thread spawn(Body &body) {
    return thread_start([](void *it) { (*static_cast<Body *>(it))(); }, &body);
}

// Allocates, grows and frees blocks of every kind until it is told to stop.
void churn_until(vth::ref heap, const std::atomic<bool> &done, std::uint64_t seed) {
    Random random{seed};
    std::vector<void *> blocks(300);
    while (!done) {
        void *&block = blocks[random.below(blocks.size())];
        std::size_t size = 1 + random.below(random.below(50) ? 600 : 600'000);
        if (random.below(2)) heap.deallocate(block), block = nullptr;
        CHECK(block = heap.reallocate(block, size));
        static_cast<char *>(block)[size - 1] = 1;
    }
    for (void *block : blocks) heap.deallocate(block);
}

} // namespace

// Each function is a frame that the tests look for.
#define SITE(name)                                                                                           \
    __attribute__((noinline)) char *name(vth::ref heap, std::size_t size) {                                  \
        char *block = static_cast<char *>(vth_alloc(heap.get(), size));                                      \
        CHECK(block);                                                                                        \
        *block = __LINE__;                                                                                   \
        return block;                                                                                        \
    }

namespace game {
SITE(leak_small)
SITE(leak_mixed)
SITE(leak_large)
SITE(temporary)
SITE(load_level)

__attribute__((noinline)) void unload_level(vth::ref heap, char *block) {
    vth_free(heap.get(), block);
    CHECK(heap);
}
__attribute__((noinline)) void poke(volatile char *at) { *at = 1; }
__attribute__((noinline)) char peek(volatile char *at) { return *at; }
} // namespace game

#include "guards.hpp"
#include "observer.hpp"
#include "profile.hpp"
#include "usage.hpp"

int main(int argc, char **argv) {
    CHECK(argc > 1);
    file = argv[2];
#define CASE(name)                                                                                           \
    if (!std::strcmp(argv[1], #name)) return name(), 0
    CASE(leaks_among_churn);
    CASE(every_block_sampled);
    CASE(profile_comes_and_goes);
    CASE(profiled_heap_fills);
    CASE(profile_errors);
    CASE(leaks_for_a_while);
    CASE(makes_a_heap_in_a_region);
    CASE(leaks_in_three_copies);
    CASE(leaks_in_another_folder);
#ifdef _WIN32
    CASE(leaks_while_the_loader_waits);
#else
    CASE(leaks_in_a_child);
#endif
    CASE(overrun);
    CASE(use_after_free);
    CASE(read_of_readable_heap);
    CASE(guards_stay_quiet);
    CASE(fault_of_the_hosts);
    CASE(usage_adds_up);
    CASE(peak_is_close);
    CASE(walk_finds_the_live_blocks);
    CASE(allocators_are_listed);
    CASE(observer_sees_every_route);
    CASE(observer_comes_and_goes);
    CASE(observer_is_set_without_waiting_for_itself);
    CASE(redirected_calls_are_watched);
    return 2;
}
