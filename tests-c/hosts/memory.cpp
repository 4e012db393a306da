// Freed memory goes back to the system, and a large program costs no more than it must.
#include <utility>

#include "host.hpp"

// 1 GiB of touched blocks of many sizes, made by threads that then sleep.
class Gibibyte {
    std::vector<void *> blocks = std::vector<void *>(1 << 20);
    size_t count = 0;
    Usage before = usage();

public:
    const Heap heap;

private:
    Sleepers maker;

public:
    // Sizes run from 16 to `16 << doublings`.
    explicit Gibibyte(int doublings, const vth_heap_options *options = nullptr)
        : heap(Heap::make({}, options)), maker(1, [&](int) { fill(doublings); }) {}

    ~Gibibyte() { heap.destroy(); }

    void fill(int doublings) {
        Random random(1);
        for (long long total = 0; total < GiB;) {
            size_t size = random.size(doublings);
            blocks.at(count++) = heap.touched(size);
            total += size;
        }
        CHECK(usage().resident - before.resident > GiB * 9 / 10);
    }

    void shuffle() {
        Random random(2);
        for (size_t left = count; left > 1; left--) std::swap(blocks[left - 1], blocks[random.below(left)]);
    }

    void free_share(int index, int shares) const {
        for (size_t at = index; at < count; at += shares) vth_free(heap.handle, blocks[at]);
    }

    void read_every_block() const {
        for (size_t at = 0; at < count; at++) (void)*static_cast<volatile char *>(blocks[at]);
    }

    void allow_for_threads(int count) { before.memory += idle_threads_memory(count); }

    void check_given_back(long long Usage::*measure = &Usage::memory) const {
        check_at_most("kept of 1 GiB", usage().*measure - before.*measure, GiB / 20);
    }

    void use_lightly() const { heap.use_lightly(before.memory + GiB / 20); }
};

constexpr int SMALL = 10, SMALL_AND_LARGE = 17;

SCENARIO(trim_while_the_allocating_thread_sleeps) {
    Gibibyte memory(SMALL);
    memory.shuffle();
    memory.free_share(0, 1);
    vth_trim(memory.heap.handle);
    memory.check_given_back();
}

SCENARIO(trim_while_the_freeing_threads_sleep) {
    Gibibyte memory(SMALL_AND_LARGE);
    memory.shuffle();
    memory.allow_for_threads(16);
    Sleepers freers(16, [&](int index) { memory.free_share(index, 16); });
    vth_trim(memory.heap.handle);
    memory.check_given_back();
}

SCENARIO(trim_while_many_threads_that_freed_small_blocks_sleep) {
    Gibibyte memory(SMALL);
    memory.shuffle();
    memory.allow_for_threads(32);
    Sleepers freers(32, [&](int index) { memory.free_share(index, 32); });
    vth_trim(memory.heap.handle);
    memory.check_given_back();
}

SCENARIO(light_use_after_freeing_in_random_order) {
    Gibibyte memory(SMALL);
    memory.heap.churn();
    memory.shuffle();
    memory.free_share(0, 1);
    memory.use_lightly();
    memory.check_given_back();
}

SCENARIO(light_use_while_the_freeing_threads_sleep) {
    Gibibyte memory(SMALL_AND_LARGE);
    // A thread that was busy a moment ago looks at the clock least often.
    for (int step = 0; step < 100000; step++) memory.heap.free(memory.heap.allocate(64));
    memory.shuffle();
    memory.allow_for_threads(4);
    Sleepers freers(4, [&](int index) { memory.free_share(index, 4); });
    memory.use_lightly();
    memory.check_given_back();
}

SCENARIO(trim_while_threads_that_freed_their_own_blocks_sleep) {
    Usage before = usage();
    before.memory += idle_threads_memory(16);
    Heap heap = Heap::make();
    Semaphore filled, all_filled;
    Threads conductor(1, [&](int) { filled.wait(16), all_filled.post(16); });
    Sleepers workers(16, [&](int index) {
        Random random(index);
        std::vector<Marked> blocks;
        for (long long total = 0; total < GiB / 16; total += blocks.back().size) {
            blocks.push_back(heap.allocate(random.size(14)));
            memset(blocks.back().start + 8, 1, blocks.back().size - 16);
        }
        filled.post(), all_filled.wait();
        for (size_t left = blocks.size(); left > 0; left--) {
            std::swap(blocks[left - 1], blocks[random.below(left)]);
            heap.free(blocks[left - 1]);
        }
    });
    vth_trim(heap.handle);
    check_at_most("kept of 1 GiB", usage().memory - before.memory, GiB / 20);
    heap.destroy();
}

SCENARIO(readable_memory_is_given_back_too) {
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.keep_freed_readable = true;
    Gibibyte memory(SMALL_AND_LARGE, &options);
    memory.free_share(0, 1);
    vth_trim(memory.heap.handle);
    memory.check_given_back(&Usage::resident);
    memory.read_every_block();
}

SCENARIO(a_regions_memory_is_given_back_too) {
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.region = malloc(options.region_size = 3 * GiB / 2);
    Gibibyte memory(SMALL_AND_LARGE, &options);
    memory.free_share(0, 1);
    vth_trim(memory.heap.handle);
    memory.check_given_back(&Usage::resident);
    memory.read_every_block();
}

SCENARIO(ten_thousand_heaps_cost_64_kib_each) {
    std::vector<Heap> heaps(10000);
    std::vector<Marked> blocks(heaps.size());
    Usage before = usage();
    for (size_t index = 0; index < heaps.size(); index++) {
        heaps[index] = Heap::make();
        blocks[index] = heaps[index].allocate(16 + index % 4096);
    }
    Usage after = usage();
    check_at_most("memory for each", (after.memory - before.memory) / 10000, 64 * KiB);
    check_at_most("address space for each", (after.address_space - before.address_space) / 10000, 64 * KiB);
    for (size_t index = 0; index < heaps.size(); index++) {
        CHECK(vth_allocator_of(blocks[index].start) == heaps[index].handle);
        heaps[index].free(blocks[index]);
        heaps[index].destroy();
    }
}

SCENARIO(eight_gibibytes_in_a_hundred_million_blocks) {
    constexpr size_t BLOCKS = 100'000'000;
    struct Node {
        Node *next;
        size_t index;
    } *list = nullptr;
    Usage before = usage();
    Heap heap = Heap::make();
    for (size_t index = 0; index < BLOCKS; index++) {
        auto *node = static_cast<Node *>(vth_alloc(heap.handle, index % 2 ? 80 : 96));
        CHECK(node);
        *node = {list, index};
        list = node;
    }
    vth_stats stats = heap.stats();
    CHECK(stats.live_blocks == BLOCKS && stats.live_bytes == 88 * BLOCKS &&
          stats.live_bytes > size_t(8 * GiB));
    check_at_most("memory", usage().memory - before.memory, stats.live_bytes * 21 / 20);
    for (size_t index = BLOCKS; index--;) {
        CHECK(list->index == index);
        vth_free(heap.handle, std::exchange(list, list->next));
    }
    heap.destroy();
}
