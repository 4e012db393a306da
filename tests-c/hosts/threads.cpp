// Many threads, short threads, sleeping threads and fibers.
#include <algorithm>

#include "host.hpp"

SCENARIO(two_thousand_threads_at_once) {
    Heap heap = Heap::make();
    std::vector<Marked> blocks(2000);
    {
        Sleepers threads(2000, [&](int index) {
            heap.churn(7);
            blocks[index] = heap.allocate(16 + index);
        });
        CHECK(heap.live_blocks() == 2000);
        for (int index = 0; index < 2000; index += 2) heap.free(blocks[index]);
    }
    for (int index = 1; index < 2000; index += 2) heap.free(blocks[index]);
    heap.destroy();
}

SCENARIO(ten_thousand_short_threads_are_flat) {
    Heap heap = Heap::make();
    // Each leaves a block for a later one to free.
    Marked left[4];
    auto run = [&](int threads) {
        for (; threads > 0; threads -= 4) {
            run_threads(4, [&](int index) {
                heap.churn(7);
                heap.free(left[index]);
                left[index] = heap.allocate(200);
            });
        }
    };
    run(1000);
    Usage before = usage();
    run(9000);
    check_at_most("memory", usage().memory - before.memory, 4 * MiB);
    for (const Marked &block : left) heap.free(block);
    heap.destroy();
}

SCENARIO(destroy_while_threads_sleep_or_exit) {
    Heap lasting = Heap::make();
    for (int round = 0; round < 200; round++) {
        Heap heap = Heap::make();
        Sleepers users(4, [&](int) { heap.churn(20), lasting.churn(7); });
        if (round % 2) users.wake();
        heap.destroy();
        // Its successor gets the same records, which the old heap's threads must leave alone.
        Heap next = Heap::make();
        users.wake();
        next.churn(20);
        next.destroy();
    }
    lasting.destroy();
}

SCENARIO(owners_are_looked_up_while_heaps_come_and_go) {
    Heap lasting = Heap::make();
    Marked small = lasting.allocate(64), lent = lasting.allocate(MiB);
    std::atomic<void *> passing{nullptr};
    std::atomic<vth_allocator *> found{nullptr};
    std::atomic<int> lookups{0};
    std::vector<vth_allocator *> made;
    auto was_made = [&](vth_allocator *heap) { return std::count(made.rbegin(), made.rend(), heap) > 0; };
    {
        Busy askers(one_of({1, 3}), [&](int) {
            CHECK(vth_allocator_of(small.start) == lasting.handle && !vth_allocator_of(&lookups));
            // This is in a live block of `lasting`, whether or not another heap has it as a region.
            CHECK(vth_allocator_of(lent.start + MiB / 2));
            if (vth_allocator *owner = vth_allocator_of(passing)) found = owner;
            lookups++;
        });
        for (int round = 0; round < 3000 || lookups < 100000; round++) {
            vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
            if (round % 2) options.region = lent.start + 64, options.region_size = MiB - 128;
            Heap heap = Heap::make({}, &options);
            if (!was_made(heap.handle)) made.push_back(heap.handle);
            Marked block = heap.allocate(round % 3 ? 48 : 100 * KiB);
            passing = block.start;
            CHECK(vth_allocator_of(block.start) == heap.handle);
            heap.free(block);
            heap.destroy();
            vth_allocator *owner = found.exchange(nullptr);
            CHECK(!owner || owner == lasting.handle || was_made(owner));
        }
    }
    lasting.free(small), lasting.free(lent);
    lasting.destroy();
}

#ifdef _WIN32
SCENARIO(fibers_move_between_threads_and_are_deleted) {
    static Heap heap = Heap::make();
    struct Task {
        void *fiber, *caller;
        Marked block;
    } tasks[16];
    auto body = [](void *argument) {
        for (Task &task = *static_cast<Task *>(argument);; SwitchToFiber(task.caller)) {
            heap.free(task.block);
            heap.churn(50);
            task.block = heap.allocate(300);
        }
    };
    for (Task &task : tasks) CHECK(task.fiber = CreateFiber(0, body, &task));
    for (int round = 0; round < 20; round++) {
        run_threads(4, [&](int index) {
            void *self = ConvertThreadToFiber(nullptr);
            for (int turn = 0; turn < 4; turn++) {
                Task &task = tasks[(4 * index + turn + round) % 16];
                task.caller = self;
                SwitchToFiber(task.fiber);
                // Deleting a fiber must leave alone the cache of the thread that it last ran on.
                if (turn == 0) DeleteFiber(task.fiber), task.fiber = CreateFiber(0, body, &task);
            }
            heap.churn(50);
        });
        CHECK(heap.live_blocks() == 16);
    }
    for (Task &task : tasks) DeleteFiber(task.fiber), heap.free(task.block);
    heap.destroy();
}
#else
// A thread that is being cancelled may wait for a lock or print a report, and neither may end it.
SCENARIO(calls_are_no_cancellation_points) {
    Heap heap = Heap::make();
    void *dl = vth_as_dl(heap.handle, VTH_DL_MSVC);
    const vth_dl_methods &methods = (*static_cast<vth_dl_msvc_vtable **>(dl))->methods;
    bool survived = false;
    methods.lock(dl);
    {
        Threads doomed(1, [&](int) {
            pthread_cancel(pthread_self());
            vth_free(heap.handle, &survived);
            methods.lock(dl);
            methods.unlock(dl);
            survived = true;
        });
        sleep_ms(200);
        methods.unlock(dl);
    }
    CHECK(survived);
    heap.destroy();
}

SCENARIO(no_thread_local_key_is_left) {
    for (pthread_key_t key; pthread_key_create(&key, nullptr) == 0;) {}
    ten_thousand_short_threads_are_flat();
}
#endif
