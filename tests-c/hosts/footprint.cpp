// A process's memory follows what it uses. Windows commits a block whether or not it is touched, so where
// blocks are left untouched, the figure on both systems is resident memory.
#include <algorithm>

#include "host.hpp"
#include "imports.hpp"

// No call follows the last free, and the library has no thread, so waiting would change nothing.
SCENARIO(an_idle_process_keeps_little_of_what_it_freed) {
    size_t size = one_of({MiB, KiB, 64 * MiB, 5 * MiB});
    Blocks blocks(GiB / size);
    Usage before = usage();
    Heap heap = Heap::make();
    for (void *&block : blocks) block = heap.touched(size);
    heap.free_all(blocks);
    check_at_most("kept of 1 GiB", usage().memory - before.memory, 96 * MiB);
    heap.destroy();
}

SCENARIO(zeroed_blocks_stay_untouched) {
    size_t size = one_of({GiB, 64 * MiB});
    Usage before = usage();
    Heap heap = Heap::make();
    for (int round = 0; round < 5; round++) {
        char *block = static_cast<char *>(vth_alloc_zeroed(heap.handle, 1, size));
        CHECK(block && block[0] == 0 && block[size - 1] == 0);
        block[0] = block[size - 1] = 1;
        vth_free(heap.handle, block);
    }
    check_at_most("peak for two bytes in use", peak_resident() - before.resident, 32 * MiB);
    heap.destroy();
}

// Fiber stacks: only the top of each is used.
SCENARIO(sparse_blocks_cost_only_their_used_pages) {
    long long size = one_of({MiB, 256 * KiB, 4 * MiB}), count = std::min(1000LL, GiB / size);
    Usage before = usage();
    Heap heap = Heap::make();
    for (int made = 0; made < count; made++) {
        char *stack = static_cast<char *>(heap.try_allocate(size));
        CHECK(stack);
        touch(stack + size - 8 * KiB, 8 * KiB);
    }
    check_at_most("resident for 8 MiB in use at most", usage().resident - before.resident, 64 * MiB);
}

// Buffers sized for the worst case, which few of them meet.
SCENARIO(a_few_filled_blocks_do_not_make_the_rest_resident) {
    long long size = one_of({MiB, 512 * KiB, 4 * MiB}), used = 0;
    Usage before = usage();
    Heap heap = Heap::make();
    Random random(size);
    for (long long total = 0; total < 800 * MiB; total += size) {
        long long touched = random.below(10) ? 4 * KiB : size;
        touch(heap.try_allocate(size), touched);
        used += touched;
    }
    check_at_most("resident", usage().resident - before.resident, used * 3 / 2 + 16 * MiB);
}

#ifndef _WIN32
SCENARIO(moving_a_sparse_block_leaves_it_sparse) {
    long long percent = one_of({200, 150, 110}), size = MiB;
    Usage before = usage();
    Heap heap = Heap::make();
    Blocks blocks(16);
    for (; size <= 16 * MiB; size = size * percent / 100) {
        for (void *&block : blocks) {
            bool is_new = !block;
            char *bytes = static_cast<char *>(block = vth_realloc(heap.handle, block, size));
            CHECK(bytes);
            if (is_new) memset(bytes, 0, 16 * KiB), bytes[4095] = 1, bytes[MiB - 1] = 2;
            CHECK(bytes[4095] == 1 && bytes[MiB - 1] == 2 && std::count(bytes, bytes + 16 * KiB, 0) == 16383);
        }
    }
    check_at_most("resident for 80 pages in use", usage().resident - before.resident, 16 * MiB);
}
#endif

SCENARIO(wide_alignments_cost_no_memory) {
    size_t alignment = one_of({2 * MiB, 256 * KiB, 16 * MiB});
    Usage before = usage();
    Heap heap = Heap::make();
    for (int made = 0; made < 400; made++) touch(vth_alloc_aligned(heap.handle, 4 * KiB, alignment), 4 * KiB);
    check_at_most("memory for 400 pages in use", usage().memory - before.memory, 32 * MiB);
}

#ifdef _WIN32
// Wine keeps no peak of committed memory, so this looks after each commit.
static long long peak_committed;
static const auto real_virtual_alloc =
    reinterpret_cast<decltype(&VirtualAlloc)>(plugin_function(GetModuleHandleA("kernel32"), "VirtualAlloc"));

static void *watched_virtual_alloc(void *start, SIZE_T size, DWORD kind, DWORD protection) {
    void *result = real_virtual_alloc(start, size, kind, protection);
    if (kind & MEM_COMMIT) peak_committed = std::max(peak_committed, usage().memory);
    return result;
}
#endif

// An array doubles, and its last half is not used yet.
SCENARIO(a_growing_block_peaks_near_its_size) {
    long long size = one_of({MiB, 300 * KiB, 3 * MiB});
#ifdef _WIN32
    replace_import(GetModuleHandleA(nullptr), "VirtualAlloc",
                   reinterpret_cast<void *>(watched_virtual_alloc));
#endif
    Usage before = usage();
    Heap heap = Heap::make();
    void *block = nullptr;
    for (; size <= 256 * MiB; size *= 2) block = touch(vth_realloc(heap.handle, block, size), size);
    CHECK(block = vth_realloc(heap.handle, block, size));
    for (long long offset = 0; offset < size / 2; offset += 4096)
        CHECK(static_cast<char *>(block)[offset] == 1);
    check_at_most("resident peak", peak_resident() - before.resident, size / 2 * 5 / 4);
#ifdef _WIN32
    CHECK(peak_committed >= size);
    check_at_most("committed peak", peak_committed - before.memory, size * 5 / 4);
#endif
}

SCENARIO(a_hundred_lightly_used_copies_stay_under_64_mib) {
    int doublings = one_of({6, 2, 9});
    CHECK(Plugin::count == 100);
    Usage before = usage();
    for (int index = 0; index < Plugin::count; index++) {
        Heap heap = Heap::make(Plugin(index).library);
        Random random(index);
        while (heap.stats().live_bytes < size_t(170 * KiB)) heap.touched(random.size(doublings));
    }
    check_at_most("memory for 170 KiB in each", usage().memory - before.memory, 64 * MiB);
}

#ifndef _WIN32
#include <sys/mman.h>

// Audio and real-time hosts do this. Every accessible page that is mapped afterwards becomes resident.
SCENARIO(one_small_block_locks_little_memory) {
    size_t size = one_of({16, 5000});
    CHECK(mlockall(MCL_FUTURE) == 0);
    Usage before = usage();
    Heap::make().touched(size);
    check_at_most("locked", usage().memory - before.memory, 8 * MiB);
}
#endif
