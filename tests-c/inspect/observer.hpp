// The observer.

#include <algorithm>

static void observer_sees_every_route() {
    vth::ref heap = vth::default_heap();
    // A warm heap, with blocks in its bins.
    std::vector<char *> earlier;
    for (int count = 0; count < 5000; ++count) earlier.push_back(game::load_level(heap, 64));
    for (int count = 0; count < 2000; ++count) heap.deallocate(earlier.back()), earlier.pop_back();
    std::vector<std::pair<void *, std::size_t>> live;
    for (char *block : earlier) live.emplace_back(block, 64);
    {
        vth::observer observer(
            heap,
            [&](void *block, std::size_t size) {
                CHECK(vth::heap_of(block) == heap);
                live.emplace_back(block, size);
                heap.deallocate(game::temporary(heap, size));
            },
            [&](void *block, std::size_t size) {
                auto found = std::find(live.begin(), live.end(), std::pair(block, size));
                CHECK(found != live.end());
                live.erase(found);
            });
        CHECK(observer.status() == VTH_OK);
        auto agrees = [&] {
            std::size_t bytes = 0;
            for (auto [block, size] : live) bytes += size;
            return live.size() == heap.stats().live_blocks && bytes == heap.stats().live_bytes;
        };
        vth_mt_allocator table = vth_as_mt(heap.get());
        for (std::size_t rate : {0, 0, 1}) {
            for (std::size_t size = 1; size < 8 * MiB; size *= 3) {
                void *blocks[] = {heap.as()->allocate(size), table.vtable->alloc(table.state, size),
                                  vth_alloc_zeroed(heap.get(), 1, size), heap.allocate(size, 65536)};
                CHECK(agrees());
                for (std::size_t next : {size + size / 4, size * 5, size / 2 + 1}) {
                    for (void *&block : blocks) block = heap.reallocate(block, next);
                    CHECK(agrees());
                }
                heap.as()->deallocate(blocks[0]), table.vtable->free(table.state, blocks[1]);
                CHECK(vth_free_if_ours(blocks[2]));
                auto free_last = [&] { vth::heap_of(blocks[3]).deallocate(blocks[3]); };
                thread_join(spawn(free_last));
            }
            CHECK(heap.start_profile(rate + 1, 2 * rate) == VTH_OK);
        }
        for (char *block : earlier) heap.deallocate(block);
        CHECK(live.empty() && agrees());
    }
    game::load_level(heap, 64);
    CHECK(live.empty());
}

// No callback runs once its observer has been removed.
static void observer_comes_and_goes() {
    vth::heap heap;
    std::atomic<bool> done{false}, observed{false};
    std::atomic<int> calls{0};
    auto one = [&] { churn_until(heap, done, 1); };
    auto other = [&] { churn_until(heap, done, 2); };
    test_thread threads[] = {spawn(one), spawn(other)};
    auto count = [&](void *block, std::size_t size) {
        CHECK(heap.usable_size(block) > 0 && size > 0);
        ++calls;
        CHECK(observed);
    };
    for (int round = 0; round < 30; ++round) {
        observed = true;
        {
            vth::observer observer(heap, count, count);
            for (calls = 0; calls < 1000;) sleep_ms(1);
        }
        observed = false;
        sleep_ms(1);
    }
    done = true;
    for (test_thread thread : threads) thread_join(thread);
    CHECK(vth_observe(vth::arena(heap).get(), nullptr, nullptr, nullptr) == VTH_WRONG_KIND);
    CHECK(heap.destroy() == VTH_OK);
}

// A callback may wait for the thread that sets it, as it would for a lock which that thread holds.
static void observer_is_set_without_waiting_for_itself() {
    vth::heap heap;
    std::atomic<bool> done{false};
    static std::atomic<bool> in_old, in_new, is_set;
    auto one = [&] { churn_until(heap, done, 1); };
    auto other = [&] { churn_until(heap, done, 2); };
    test_thread threads[] = {spawn(one), spawn(other)};
    auto old_callback = [](void *, std::size_t, void *) {
        if (in_old.exchange(true)) return;
        while (!in_new) sleep_ms(1);
    };
    auto new_callback = [](void *, std::size_t, void *) {
        for (in_new = true; !is_set;) sleep_ms(1);
    };
    CHECK(vth_observe(heap.get(), old_callback, nullptr, nullptr) == VTH_OK);
    while (!in_old) sleep_ms(1);
    CHECK(vth_observe(heap.get(), new_callback, nullptr, nullptr) == VTH_OK && in_new);
    is_set = done = true;
    for (test_thread thread : threads) thread_join(thread);
}

namespace game {
__attribute__((noinline)) void *plain_malloc(std::size_t size) {
    void *volatile block = std::malloc(size);
    return block;
}
} // namespace game

// A redirected module calls the heap's fast paths directly. It keeps one block of 48 bytes.
static void redirected_calls_are_watched() {
    vth::ref heap = vth::default_heap();
    CHECK(heap.redirect(&file) == VTH_OK);
    std::free(game::plain_malloc(40));
    {
        int allocated = 0, freed = 0;
        vth::observer observer(heap, [&](void *, std::size_t) { ++allocated; }, [&](void *, std::size_t) { ++freed; });
        for (int count = 0; count < 1000; ++count) std::free(game::plain_malloc(40));
        CHECK(allocated == 1000 && freed == 1000);
    }
    CHECK(heap.start_profile(1) == VTH_OK);
    for (int count = 0; count < 1000; ++count) std::free(game::plain_malloc(40));
    CHECK(game::plain_malloc(40) && heap.write_profile(file) == VTH_OK);
}
