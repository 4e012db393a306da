// Forking while other threads are inside the library.
#ifndef _WIN32
#include "kinds.hpp"

// Forks again and again while threads use the heap, start, end, and make and destroy other heaps.
static void check_forks(const Heap &heap, int forks) {
    Busy users(2, [&](int) { heap.churn(); });
    Busy makers(1, [&](int) {
        Heap other = Heap::make(heap.library);
        run_threads(1, [&](int) { other.churn(7), heap.churn(7); });
        other.destroy();
    });
    Marked inherited = heap.allocate(100);
    while (forks--) {
        in_child([&] {
            heap.free(inherited);
            // New threads get the ids, and so the caches, of the threads that the fork left behind.
            run_threads(4, [&](int) { heap.churn(50); });
            heap.library.trim(heap.handle);
            Heap fresh = Heap::make(heap.library);
            fresh.churn(20);
            fresh.destroy();
        });
    }
    heap.free(inherited);
}

SCENARIO(fork_while_threads_allocate) {
    Heap heap = Heap::make(Plugin().library);
    check_forks(heap, 40);
    heap.destroy();
}

SCENARIO(fork_with_handlers_that_allocate) {
    static Heap heap;
    auto allocate = [] {
        Heap brief = Heap::make();
        brief.churn(20), heap.churn(20);
        brief.destroy();
    };
    // The first handlers run while the library holds all its locks, and the second outside that.
    CHECK(pthread_atfork(allocate, allocate, allocate) == 0);
    heap = Heap::make();
    CHECK(pthread_atfork(allocate, allocate, allocate) == 0);
    check_forks(heap, 20);
    heap.destroy();
}

SCENARIO(fork_with_a_capped_heap_inside_another) {
    Heap outer = Heap::make();
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.region_size = options.capacity = 256 * MiB;
    options.region = vth_alloc(outer.handle, options.region_size);
    Heap inner = Heap::make({}, &options);
    check_forks(inner, 20);
    inner.destroy();
    vth_free(outer.handle, options.region);
    outer.destroy();
}

// The base is capped, so that the arena, which frees nothing, soon spends its time being refused under its
// lock.
SCENARIO(fork_with_arenas_adapters_and_wrappers) {
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.capacity = 32 * MiB;
    Heap base = Heap::make({}, &options);
    int built = for_each_kind(base, [](const Heap &allocator) {
        auto use = [&](int) {
            for (size_t size : {KiB / 16, 20 * KiB, 300 * KiB}) {
                if (void *block = allocator.try_allocate(size)) allocator.free({block, size});
            }
        };
        Busy users(3, use);
        for (int forks = 0; forks < 15; forks++) {
            in_child([&] {
                run_threads(2, use);
                vth_arena_reset(allocator.handle);
                allocator.free(allocator.allocate(100));
            });
        }
    });
    CHECK(built == KINDS);
    base.destroy();
}

// Each table runs under its adapter's lock. It waits there, so that a fork finds the lock held, and then makes
// a heap and calls the next allocator: first a newer adapter, then an older one, then a newer arena.
SCENARIO(fork_while_tables_call_other_allocators) {
    static vth_allocator *chain[4];
    vth_mt_vtable table{};
    table.alloc = [](void *next, size_t size) {
        usleep(500);
        Heap::make().destroy();
        return vth_alloc(*static_cast<vth_allocator **>(next), size);
    };
    table.free = [](void *next, void *block) { vth_free(*static_cast<vth_allocator **>(next), block); };
    for (int link : {2, 0, 1}) CHECK(vth_from_mt({&table, &chain[link + 1]}, nullptr, &chain[link]) == VTH_OK);
    CHECK(vth_arena_new(vth_default(), &chain[3]) == VTH_OK);
    auto use = [](int link) {
        void *block = vth_alloc(chain[link], 100);
        CHECK(block);
        vth_free(chain[link], block);
    };
    Busy users(3, use);
    for (int forks = 0; forks < 20; forks++) in_child([&] { run_threads(3, use); });

    table.alloc = [](void *, size_t) -> void * { return in_child([] { Heap::make().destroy(); }), nullptr; };
    vth_allocator *forking;
    CHECK(vth_from_mt({&table, nullptr}, nullptr, &forking) == VTH_OK && !vth_alloc(forking, 100));
}

// The only heap comes and goes, so the other thread is often inside the loader.
SCENARIO(fork_while_the_first_heap_is_made) {
    Library library = Plugin().library;
    auto make_one = [&] { Heap::make(library).destroy(); };
    make_one();
    Busy makers(1, [&](int) { make_one(); });
    for (int forks = 0; forks < 300; forks++) in_child(make_one);
}

SCENARIO(fork_while_another_thread_holds_the_callers_mutex) {
    void *dl = vth_as_dl(vth_default(), VTH_DL_MSVC);
    const vth_dl_methods &methods = (*static_cast<vth_dl_msvc_vtable **>(dl))->methods;
    Sleepers holder(1, [&](int) { methods.lock(dl); });
    in_child([&] { methods.lock(dl); });
}
#endif
