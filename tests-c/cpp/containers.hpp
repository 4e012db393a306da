// The standard allocator and the pmr resource.
#pragma once

struct alignas(512) Wide {
    int value = 5;
};

inline void the_allocator_is_a_games_proxy() {
    static_assert(sizeof(vth::allocator<int>) == sizeof(from::allocator));
    static_assert(std::is_trivially_copyable_v<vth::allocator<int>>);
    vth::heap heap;
    CHECK(heap.as<from::DLKR::DLAllocator>());
    vth::allocator<int> ours(heap);
    from::allocator theirs;
    std::memcpy(&theirs, &ours, sizeof theirs);
    theirs.dl->deallocate(ours.allocate(10));
    CHECK(live_blocks(heap.get()) == 0 && vth::allocator<char>::from_dl(theirs.dl) == ours);
    CHECK(vth::allocator<int>() != ours &&
          vth::allocator<int>() == vth::allocator<Wide>(vth::default_heap()));
#if !HAS_DEBUG_ITERATORS
    static_assert(sizeof(std::vector<int, vth::game_allocator<int>>) == 32);
    CHECK(vth::game_allocator<int>(heap).dl() == heap.for_game());
#endif
    CHECK(heap.destroy() == VTH_OK);
}

template <template <class> class Allocator> void containers_live_on_the_heap() {
    vth::heap heap("containers", 1 << 24), other;
    {
        std::vector<Wide, Allocator<Wide>> wide(3, Wide(), heap), moved(other);
        std::deque<int, Allocator<int>> queue(5000, 1, heap);
        std::basic_string<char, std::char_traits<char>, Allocator<char>> text(100, 'x', heap);
        CHECK(is_aligned(wide.data(), 512) && heap.owns(&queue.back()) && heap.owns(text.data()));
        moved = std::move(wide);
        moved.resize(100);
        CHECK(heap.owns(moved.data()) && moved[99].value == 5);
        CHECK_BAD_ALLOC(text.resize(1 << 25));
        CHECK_BAD_ALLOC(Allocator<Wide>(heap).allocate(SIZE_MAX / sizeof(Wide) + 2));
#if HAS_CXX_LIBRARY
        std::map<int, int, std::less<>, Allocator<std::pair<const int, int>>> map(heap);
        CHECK(heap.owns(&map[1]));
#endif
    }
    CHECK(heap.destroy() == VTH_OK && other.destroy() == VTH_OK);
}

#if HAS_CXX_LIBRARY
inline void pmr_containers_live_on_the_heap() {
    Reports reports;
    std::optional<vth::heap> heap(std::in_place, "pmr", 1 << 24);
    vth::ref handle = *heap;
    vth::memory_resource local(*heap);
    std::pmr::memory_resource *stored = vth::resource_of(*heap);
    CHECK(stored == vth::resource_of(*heap) && *stored == local && local == *stored);
    CHECK(*stored != vth::memory_resource() && *stored != *std::pmr::new_delete_resource());
    CHECK_BAD_ALLOC(local.allocate(1 << 25));
    {
        std::pmr::vector<Wide> wide(3, &local);
        CHECK(is_aligned(wide.data(), 512) && handle.owns(wide.data()));
    }
    std::pmr::vector<std::pmr::string> lines(1, stored);
    heap.reset();
    CHECK(reports.saw(VTH_REPORT_LEAK, "out of scope") && handle.owns(lines.emplace_back(100, 'x').data()));
}
#endif

inline void test_containers() {
    the_allocator_is_a_games_proxy();
    containers_live_on_the_heap<vth::allocator>();
#if !HAS_DEBUG_ITERATORS
    containers_live_on_the_heap<vth::game_allocator>();
#endif
#if HAS_CXX_LIBRARY
    pmr_containers_live_on_the_heap();
#endif
}
