// What owners do when they move, fail and go out of scope.
#pragma once

template <class Owner>
constexpr bool is_move_only =
    std::is_nothrow_move_constructible_v<Owner> && std::is_nothrow_move_assignable_v<Owner> &&
    !std::is_copy_constructible_v<Owner>;
static_assert(is_move_only<vth::heap> && is_move_only<vth::arena> && is_move_only<vth::pair> &&
              is_move_only<vth::takeover> && is_move_only<vth::dl_adapter> && is_move_only<vth::mt_adapter> &&
              is_move_only<vth::debug>);

using Numbers = std::vector<int, vth::allocator<int>>;

inline void owners_move() {
    vth::heap first("first", 1 << 24);
    vth::ref handle = first;
    vth::heap second = std::move(first);
    CHECK(!first && second == handle && second.stats().capacity == 1 << 24);
    CHECK(!first.allocate(1) && first.destroy() == VTH_NULL_ALLOCATOR);

    void *block = second.reallocate(second.allocate(10), 1000, 256);
    CHECK(is_aligned(block, 256) && second.owns(block) && second.usable_size(block) >= 1000);
    CHECK(vth::heap_of(block) == second && vth::heap_of(&block) != second);

    Reports reports;
    second = vth::heap();
    CHECK(reports.saw(VTH_REPORT_LEAK, "heap \"first\" went out of scope") && second != handle);
    handle.deallocate(block);
    CHECK(vth::owner(handle.get()).destroy() == VTH_OK);
}

inline void a_failed_owner_says_why() {
    char buffer[8];
    vth::arena arena(buffer, sizeof buffer);
    CHECK(!arena && arena.status() == VTH_REGION_TOO_SMALL && !arena.as());
    CHECK(vth::pair(arena, vth::default_heap()).status() == VTH_NULL_ALLOCATOR);
}

inline void a_heap_with_live_blocks_outlasts_its_owner() {
    Reports reports;
    std::optional<vth::heap> heap("early");
    vth::ref handle = *heap;
    {
        Numbers numbers(100, 7, *heap);
        heap.reset();
        CHECK(reports.saw(VTH_REPORT_LEAK, HAS_DEBUG_ITERATORS ? "\"early\" went out of scope with 2 live"
                                                               : "\"early\" went out of scope with 1 live"));
        numbers.resize(100000, 8);
        CHECK(numbers[99] == 7 && numbers.back() == 8 && handle.owns(numbers.data()));
    }
    for (int round = 0; round < 200; round++) CHECK(vth::heap());
    CHECK(handle.allocate(1) && vth::owner(handle.get()).destroy() == VTH_LEAK);
    CHECK(reports.saw(VTH_REPORT_LEAK, "destroyed"));
}

#if HAS_DEBUG_ITERATORS
inline void an_empty_container_outlasts_the_owner() {
    Reports reports;
    std::optional<vth::heap> heap(std::in_place);
    vth::ref handle = *heap;
    Numbers numbers(*heap);
    heap.reset();
    CHECK(reports.saw(VTH_REPORT_LEAK, "went out of scope with 1 live block(s)"));
    for (int round = 0; round < 200; round++) CHECK(vth::heap());
    numbers.push_back(1);
    CHECK(handle.owns(numbers.data()));
}
#else
inline void an_empty_container_outlasts_the_owner() {
    Reports reports;
    std::optional<vth::heap> heap(std::in_place), kept(std::in_place), lent(std::in_place);
    vth::ref handles[] = {*heap, *kept, *lent};
    Numbers numbers(*heap), kept_numbers(*kept);
    std::vector<int, vth::game_allocator<int>> games_numbers(*lent);
    kept->keep();
    heap.reset(), kept.reset(), lent.reset();

    for (int round = 0; round < 63; round++) CHECK(vth::heap() != handles[0]);
    for (int round = 0; round < 1000; round++) CHECK(vth::heap());
    for (int round = 0; round < 1000; round++) CHECK(vth::heap().destroy() == VTH_OK);
    numbers.push_back(1);
    for (int round = 0; round < 1000; round++) CHECK(vth::heap() != handles[0]);
    kept_numbers.push_back(2), games_numbers.push_back(3);
    CHECK(handles[0].owns(numbers.data()) && handles[1].owns(kept_numbers.data()));
    CHECK(handles[2].owns(games_numbers.data()));
}

inline void an_ended_heap_is_continued_only_with_the_same_options() {
    Numbers numbers(vth::heap("continued"));
    int continued = 0;
    for (int round = 0; round < 1000; round++) {
        vth::heap heap("continued"), capped("continued", 1 << 20);
        CHECK(heap.stats().capacity == SIZE_MAX && capped.stats().capacity == 1 << 20);
        continued += vth::allocator<int>(heap) == numbers.get_allocator();
    }
    numbers.assign(100, 7);
    CHECK(continued > 0 && live_blocks(vth::heap_of(numbers.data()).get()) == 1);
}
#endif

// The library reuses ended heaps, so few addresses mean that nothing piles up.
inline void scoped_heaps_do_not_pile_up() {
    std::vector<const void *> seen;
    for (int round = 0; round < 2000; round++) {
        vth::heap heap;
        Numbers numbers(10, 1, heap);
        CHECK(heap.as());
        for (const void *record :
             {static_cast<void *>(heap.get()), static_cast<void *>(heap.as<HostAllocator>())})
            if (std::find(seen.begin(), seen.end(), record) == seen.end()) seen.push_back(record);
    }
    CHECK(seen.size() < 400);
}

inline void a_new_heap_has_the_default_flags() {
    for (int round = 0; round < 300; round++) {
        vth::heap heap("flagged");
        vth::DLAllocator *dl = heap.as();
        int flags = 0;
        CHECK(dl->get_heap_flags(flags) == VTH_DEFAULT_HEAP_FLAGS);
        CHECK(vth_set_heap_flags(heap.get(), 0x7B) == VTH_OK);
    }
}

inline void a_region_is_free_once_its_heap_has_ended() {
    static char region[1 << 20];
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.region = region, options.region_size = sizeof region;
    for (int round = 0; round < 2; round++) CHECK(vth::heap(options).status() == VTH_OK);
}

inline void an_owner_waits_for_those_that_use_it() {
    Reports reports;
    vth::heap base;
    std::optional<vth::arena> parent(std::in_place, base);
    std::optional<vth::arena> child(std::in_place, parent->get());
    vth::pair pair(*child, vth::heap());
    CHECK(parent->destroy() == VTH_IN_USE && *parent);
    parent.reset(), child.reset();

    vth::DLAllocator *dl = pair.as();
    void *second = dl->allocate2(100);
    CHECK(dl->allocate(100) && second && live_blocks(base.get()) > 0);
    pair.detach();
    CHECK(reports.none());
    delete dl;
    CHECK(live_blocks(base.get()) == 0 &&
          reports.saw(VTH_REPORT_LEAK, "went out of scope with 1 live block"));
    CHECK(base.destroy() == VTH_OK && !base);
}

inline void an_arena_takes_its_blocks_along() {
    Reports reports;
    vth::heap parent;
    {
        vth::arena arena(parent);
        CHECK(arena.allocate(100) && arena.reset() == VTH_OK && live_blocks(arena.get()) == 0);
        CHECK(arena.allocate(100) && live_blocks(parent.get()) > 0);
    }
    CHECK(live_blocks(parent.get()) == 0);
}

inline void an_arenas_freed_blocks_keep_no_wrapper_alive() {
    Reports reports;
    vth::heap heap, parent;
    {
        vth::arena arena(parent);
        vth::dl_adapter adapter(*arena.as());
        vth::pair pair(heap, arena);
        pair.as()->deallocate2(pair.as()->allocate2(100));
    }
    CHECK(reports.none() && heap.destroy() == VTH_OK && parent.destroy() == VTH_OK);
}

inline void a_takeover_lasts_until_it_is_destroyed() {
    Reports reports;
    vth::heap host;
    void *old_block = host.allocate(10);
    vth::DLAllocator *installed;
    vth::ref handle;
    {
        vth::heap ours;
        vth::dl_adapter previous(*host.as());
        vth::takeover takeover(ours, previous);
        handle = takeover, installed = takeover.as();
        void *block = installed->allocate(10);
        CHECK(ours.owns(block) && takeover.retire() == VTH_OK);
        installed->deallocate(block);
    }
    installed->deallocate(installed->reallocate(old_block, 5000));
    CHECK(host.destroy() == VTH_IN_USE && vth_destroy(handle.get()) == VTH_OK && host.destroy() == VTH_OK);
}

inline void a_debug_wrapper_finds_an_overrun() {
    Reports reports;
    vth::heap heap;
    {
        vth_debug_options options = VTH_DEBUG_OPTIONS_INIT;
        options.skip_symbols = true;
        vth::debug debug(heap, options);
        char *block = static_cast<char *>(debug.allocate(32));
        CHECK(debug.check() == VTH_OK && debug.write_folded("no/such/folder") == VTH_WRITE_FAILED);
        block[32] = 1;
        CHECK(debug.check() == VTH_CORRUPT && reports.saw(VTH_REPORT_OVERRUN, "overrun"));
        debug.deallocate(block);
    }
    CHECK(vth::debug(heap).status() == VTH_OK);
    CHECK(heap.destroy() == VTH_OK);
}

inline void test_owners() {
    owners_move();
    a_failed_owner_says_why();
    a_heap_with_live_blocks_outlasts_its_owner();
    an_empty_container_outlasts_the_owner();
#if !HAS_DEBUG_ITERATORS
    an_ended_heap_is_continued_only_with_the_same_options();
#endif
    scoped_heaps_do_not_pile_up();
    a_new_heap_has_the_default_flags();
    a_region_is_free_once_its_heap_has_ended();
    an_owner_waits_for_those_that_use_it();
    an_arena_takes_its_blocks_along();
    an_arenas_freed_blocks_keep_no_wrapper_alive();
    a_takeover_lasts_until_it_is_destroyed();
    a_debug_wrapper_finds_an_overrun();
}
