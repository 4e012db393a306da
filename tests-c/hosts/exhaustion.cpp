// Running out of address space. Windows has no such limit to set; failures.cpp covers its refusals.
#ifndef _WIN32
#include <sys/resource.h>

#include "host.hpp"

constexpr long long ALLOWANCE = 512 * MiB;

static void limit_address_space(long long bytes) {
    rlimit limit;
    CHECK(getrlimit(RLIMIT_AS, &limit) == 0);
    limit.rlim_cur = bytes;
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
}

// Allocates until the heap keeps saying no, checks that it recovers, and frees everything.
template <class NextSize> static void exhaust(const Heap &heap, NextSize next_size) {
    struct Node {
        Node *next;
        size_t size;
    } *list = nullptr;
    long long total = 0;
    // Among mixed sizes, a hole that is too small for one request still serves others.
    for (int refusals = 0; refusals < 20;) {
        size_t size = next_size();
        auto *node = static_cast<Node *>(vth_alloc(heap.handle, size));
        refusals += !node;
        if (!node) continue;
        *node = {list, size};
        list = node;
        total += vth_usable_size(heap.handle, node);
    }
    CHECK(list);
    Node last = *list;
    printf("last size %zu, ", last.size);
    check_at_most("unusable", ALLOWANCE - total, ALLOWANCE / 4);
    CHECK(!vth_realloc(heap.handle, list, ALLOWANCE) && list->size == last.size);
    vth_free(heap.handle, list);
    CHECK(list = static_cast<Node *>(vth_alloc(heap.handle, last.size)));
    for (*list = last; list; list = last.next) {
        last = *list;
        vth_free(heap.handle, list);
    }
}

static const size_t SIZES[] = {48,  1000,    10 * KiB, 20 * KiB, 70 * KiB,  257 * KiB,
                               MiB, 5 * MiB, 33 * MiB, 65 * MiB, 100 * MiB, 400 * MiB};

SCENARIO(each_size_fills_the_address_space) {
    for (size_t size : SIZES) {
        in_child([&] {
            limit_address_space(ALLOWANCE);
            exhaust(Heap::make(), [&] { return size; });
            fflush(stdout);
        });
    }
}

// What one size has freed must serve the next.
SCENARIO(one_size_after_another_fills_the_address_space) {
    limit_address_space(ALLOWANCE);
    Heap heap = Heap::make();
    for (size_t size : SIZES) exhaust(heap, [&] { return size; });
    Random random(1);
    for (int doublings : {8, 14, 20}) exhaust(heap, [&] { return random.size(doublings); });
    heap.destroy();
}

SCENARIO(freed_address_space_serves_new_heaps_and_the_host) {
    limit_address_space(ALLOWANCE);
    Heap heap = Heap::make();
    exhaust(heap, [] { return MiB; });
    for (int count = 0; count < 2000; ++count) CHECK(vth_alloc(Heap::make().handle, 16));
    CHECK(malloc(64 * MiB));
}

SCENARIO(ever_larger_blocks_share_their_address_space) {
    Heap heap = Heap::make();
    Usage before = usage();
    for (size_t size = 4096 * MiB; size < 4116 * MiB; size += MiB) {
        void *block = vth_alloc(heap.handle, size);
        CHECK(block);
        vth_free(heap.handle, block);
    }
    check_at_most("address space", usage().address_space - before.address_space, 8192 * MiB);
    heap.destroy();
}

SCENARIO(no_address_space_at_all) {
    Usage before = usage();
    limit_address_space(before.address_space);
    vth_allocator *untouched = nullptr;
    CHECK(vth_heap_new(nullptr, &untouched) == VTH_NO_MEMORY && !untouched && !vth_default());
    limit_address_space(before.address_space + ALLOWANCE);
    Heap{{}, vth_default()}.churn();
}
#endif
