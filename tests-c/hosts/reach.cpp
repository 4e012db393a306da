// Free memory is within every thread's reach, whichever threads sleep or have ended.
#include <deque>

#include "host.hpp"

// Each job has a thread of its own, and the main thread keeps one in a hundred of its blocks.
SCENARIO(ended_threads_leave_their_free_memory_to_new_ones) {
    size_t size = one_of({64, 256, 2000});
    Blocks blocks(3 * MiB / size);
    Usage before = usage();
    Heap heap = Heap::make();
    Random random(size);
    for (int job = 0; job < 60; job++) {
        run_threads(1, [&](int) {
            for (void *&block : blocks) block = heap.touched(size);
        });
        for (void *block : blocks) {
            if (random.below(100)) vth_free(heap.handle, block);
        }
    }
    check_at_most("memory", usage().memory - before.memory, 2 * heap.stats().live_bytes + 24 * MiB);
}

// Threads that have used a heap one after another, and now sleep with whatever they have cached.
class Workers {
    std::deque<Sleepers> asleep;

public:
    // Each fills `blocks` with sizes up to `16 << doublings`, and replaces as many at random.
    void add(const Heap &heap, Blocks &blocks, int doublings, bool frees_them) {
        Random random(asleep.size());
        asleep.emplace_back(1, [&](int) {
            for (size_t step = 0; step < 2 * blocks.size(); step++) {
                void *&block = blocks[step < blocks.size() ? step : random.below(blocks.size())];
                vth_free(heap.handle, block);
                block = heap.touched(random.size(doublings));
            }
            if (frees_them) heap.free_all(blocks);
        });
    }
};

// `give_back` is told the most memory that the process may be left with.
template <class GiveBack> static void check_sleepers_are_reached(GiveBack give_back) {
    struct Shape {
        int threads, doublings;
        size_t blocks;
        bool free_their_own;
    };
    Shape shape = one_of<Shape>({{32, 14, 400, true}, {32, 6, 50000, false}, {6, 6, 200000, false}});
    Blocks blocks(shape.blocks);
    long long threads = idle_threads_memory(shape.threads), allowed = (16 + shape.threads) * MiB;
    long long before = usage().memory + threads;
    Heap heap = Heap::make();
    Workers workers;
    for (int count = 0; count < shape.threads; count++) {
        workers.add(heap, blocks, shape.doublings, shape.free_their_own);
        heap.free_all(blocks);
    }
    give_back(heap, before + allowed);
    check_at_most("memory with nothing live", usage().memory - before, allowed);
    heap.destroy();
}

SCENARIO(trim_reaches_the_caches_of_sleeping_threads) {
    check_sleepers_are_reached([](const Heap &heap, long long) { vth_trim(heap.handle); });
}

SCENARIO(light_use_reaches_the_caches_of_sleeping_threads) {
    check_sleepers_are_reached([](const Heap &heap, long long enough) { heap.use_lightly(enough); });
}

// As in a pool whose threads each take one job in turn.
SCENARIO(threads_that_take_turns_share_their_memory) {
    Blocks blocks(one_of({4000, 1500, 20000}));
    long long before = usage().memory + idle_threads_memory(64);
    Heap heap = Heap::make();
    Workers workers;
    for (int count = 0; count < 64; count++) workers.add(heap, blocks, 6, true);
    check_at_most("memory", usage().memory - before, 32 * MiB);
}

// Each block in a sleeper's cache would pin its span.
SCENARIO(an_empty_region_is_within_reach_while_threads_sleep) {
    struct Shape {
        size_t region, threads;
    };
    auto [region, threads] = one_of<Shape>({{64 * MiB, 1}, {32 * MiB, 4}, {128 * MiB, 16}});
    Heap heap = Heap::in_region(region);
    std::vector<Blocks> left(threads, Blocks(region / 450 / threads));
    Workers workers;
    for (Blocks &blocks : left) workers.add(heap, blocks, 6, false);
    for (Blocks &blocks : left) heap.free_all(blocks);
    while (heap.try_allocate(region / 64)) {}
    check_at_most("out of reach", region - heap.stats().live_bytes, region / 10);
}
