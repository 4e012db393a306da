// A valid call is never refused.
#include <algorithm>

#include "host.hpp"

// A large block takes over freed small blocks with whatever the heap wrote in them. Reallocation then carries
// those bytes to other addresses, and perhaps back to their own.
SCENARIO(a_block_that_moves_back_to_a_freed_address_is_not_refused) {
    size_t size = one_of({64, 32, 256});
    Reports::listen();
    Heap heap = Heap::make();
    Marked first = heap.allocate(size / 2);
    Blocks small(20000);
    for (void *&block : small) CHECK(block = heap.try_allocate(size));
    heap.free_all(small);
    char *text = strcpy(static_cast<char *>(heap.touched(300 * KiB)), "hi");
    for (size_t next : {size / 2, size_t(1000), size_t(5000)}) {
        CHECK(text = static_cast<char *>(vth_realloc(heap.handle, text, next)));
        CHECK(!strcmp(text, "hi"));
    }
    vth_free(heap.handle, text);
    heap.free(first);
    CHECK(Reports::count == 0);
    heap.destroy();
}

// The first bytes of a freed block, where a heap keeps its links and marks.
struct Remains {
    void *block;
    unsigned char bytes[32];
};

// Fills each new block with what `choose` gives for it, and checks that every call takes it for live.
template <class Choose> static void use_with_contents(const Heap &heap, size_t size, Choose choose) {
    for (bool on_another_thread : {false, true}) {
        Blocks blocks(200);
        for (void *&block : blocks) {
            CHECK(block = heap.try_allocate(size));
            memcpy(block, choose(block).bytes, std::min(size, sizeof(Remains::bytes)));
        }
        auto finish = [&](int) {
            for (size_t index = 0; index < blocks.size(); index++) {
                void *&block = blocks[index];
                CHECK(vth_usable_size(heap.handle, block) >= size &&
                      vth_block_of(heap.handle, block) == block);
                if (index % 4 == 0)
                    CHECK(block = vth_realloc(heap.handle, block, index % 8 ? size : 3 * size));
            }
            heap.free_all(blocks);
        };
        on_another_thread ? run_threads(1, finish) : finish(0);
        CHECK(Reports::count == 0 && heap.live_blocks() == 0);
    }
}

SCENARIO(a_live_block_may_hold_any_bytes) {
    bool freed_remotely = one_of({false, true});
    Reports::listen();
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.keep_freed_readable = true;
    for (size_t size : {16, 64, 1000, 20000, 300000}) {
        Heap heap = Heap::make({}, &options);
        std::vector<Remains> freed(200);
        for (Remains &remains : freed) remains.block = heap.touched(size);
        auto free_and_look = [&](int) {
            for (Remains &remains : freed) {
                vth_free(heap.handle, remains.block);
                memcpy(remains.bytes, remains.block, std::min(size, sizeof remains.bytes));
            }
        };
        freed_remotely ? run_threads(1, free_and_look) : free_and_look(0);

        int reused = 0;
        use_with_contents(heap, size, [&](void *block) {
            auto own =
                std::find_if(freed.begin(), freed.end(), [&](auto &old) { return old.block == block; });
            return own == freed.end() ? freed.back() : (reused++, *own);
        });
        CHECK(reused > 0);
        Random random(size);
        use_with_contents(heap, size, [&](void *) { return freed[random.below(freed.size())]; });
        use_with_contents(heap, size, [&](void *block) {
            uintptr_t address = uintptr_t(block), words[] = {0, ~uintptr_t(0), address, ~address};
            Remains remains{};
            for (size_t at = 0; at < sizeof remains.bytes; at += 8)
                memcpy(remains.bytes + at, &words[random.below(4)], 8);
            return remains;
        });
        heap.destroy();
    }
}

SCENARIO(a_freed_aligned_block_can_be_had_again) {
    size_t size = one_of({64 * KiB, 4 * KiB, MiB});
    Heap heap = Heap::in_region(64 * MiB);
    Blocks blocks;
    while (void *block = vth_alloc_aligned(heap.handle, size, size)) blocks.push_back(block);
    CHECK(blocks.size() > 32 * MiB / size);
    for (size_t index = 1; index < blocks.size(); index += 2) vth_free(heap.handle, blocks[index]);
    for (size_t index = 1; index < blocks.size(); index += 2)
        CHECK(vth_alloc_aligned(heap.handle, size, size));
}

SCENARIO(the_largest_request_succeeds_while_threads_sleep) {
    int threads = one_of({1, 4, 32});
    vth_heap_options capped = VTH_HEAP_OPTIONS_INIT;
    capped.capacity = 64 * MiB;
    for (Heap heap : {Heap::make({}, &capped), Heap::in_region(64 * MiB)}) {
        Sleepers idle(threads, [&](int index) { heap.free(heap.allocate(64 << index % 8)); });
        size_t largest = heap.stats().largest_request;
        CHECK(largest > 0);
        heap.free(heap.allocate(largest));
        heap.destroy();
    }
}
