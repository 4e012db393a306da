// Loading and unloading plugins.
#include <bitset>
#include <optional>

#include "kinds.hpp"

SCENARIO(threads_older_than_the_library) {
    Semaphore running, loaded;
    Heap heap;
    {
        Threads old(8, [&](int) {
            running.post();
            loaded.wait();
            heap.churn();
        });
        running.wait(8);
        heap = Heap::make(Plugin().library);
        loaded.post(8);
    }
    heap.destroy();
}

SCENARIO(a_hundred_copies_refuse_each_others_blocks) {
    CHECK(Plugin::count == 100);
    std::vector<Plugin> plugins;
    std::vector<Heap> heaps;
    static int refusals;
    for (int index = 0; index < Plugin::count; index++) {
        heaps.push_back(Heap::make(plugins.emplace_back(index).library));
        auto count = [](const vth_report *report, void *) {
            refusals += report->kind == VTH_REPORT_FOREIGN_POINTER;
        };
        heaps.back().library.set_report_handler(count, nullptr);
    }
    run_threads(2, [&](int) {
        for (const Heap &heap : heaps) heap.churn(20);
    });
    for (size_t index = 0; index < heaps.size(); index++) {
        const Heap &owner = heaps[index], &stranger = heaps[(index + 1) % heaps.size()];
        for (size_t size : {48, 1 << 20}) {
            Marked block = owner.allocate(size);
            stranger.free(block);
            CHECK(!stranger.library.realloc(stranger.handle, block.start, 2 * size));
            CHECK(!stranger.library.allocator_of(block.start) && owner.live_blocks() == 1);
            owner.free(block);
        }
    }
    CHECK(refusals == 4 * Plugin::count);
    for (const Heap &heap : heaps) heap.destroy();
    for (const Plugin &plugin : plugins) plugin.close();
    for (const Plugin &plugin : plugins) CHECK(!plugin.is_mapped());
}

static void unload(const Plugin &plugin) {
    plugin.close();
    CHECK(!plugin.is_mapped());
}

SCENARIO(threads_exit_after_unloading) {
    Plugin plugin;
    Heap heap = Heap::make(plugin.library);
    Sleepers users(8, [&](int) { heap.churn(); });
    heap.destroy();
    unload(plugin);
}

SCENARIO(threads_exit_during_unloading) {
    for (int round = 0; round < 200; round++) {
        Plugin plugin;
        Heap heap = Heap::make(plugin.library);
        Sleepers users(6, [&](int) { heap.churn(7); });
        if (round % 2) users.wake();
        heap.destroy();
        users.wake();
        unload(plugin);
    }
}

template <class Use> static void check_reloads_are_flat(int reloads, Use use) {
    auto reload = [&](int count) {
        while (count--) {
            Plugin plugin;
            use(plugin.library);
            unload(plugin);
        }
    };
    reload(20);
    Usage before = usage();
    long key = next_thread_local_key();
    reload(reloads);
    Usage after = usage();
    check_at_most("memory", after.memory - before.memory, 512 * KiB);
    check_at_most("address space", after.address_space - before.address_space, 512 * KiB);
    CHECK(next_thread_local_key() == key);
}

static void use_a_heap(Library library) {
    Heap heap = Heap::make(library);
    heap.churn(9);
    heap.destroy();
}

SCENARIO(a_thousand_reloads_are_flat) {
    // A thread that outlives every load, as a host's workers do.
    Semaphore asked, done;
    std::optional<Heap> heap;
    Threads worker(1, [&](int) {
        for (asked.wait(); heap; asked.wait()) {
            heap->churn(7);
            done.post();
        }
    });
    check_reloads_are_flat(1000, [&](Library library) {
        heap = Heap::make(library);
        asked.post();
        use_a_heap(library);
        done.wait();
        heap->destroy();
    });
    heap.reset();
    asked.post();
}

SCENARIO(reloads_with_every_kind_of_allocator_are_flat) {
    check_reloads_are_flat(50, [](Library library) {
        Heap base = Heap::make(library);
        CHECK(for_each_kind(base, [](const Heap &allocator) { allocator.churn(9); }) == KINDS);
        base.destroy();
    });
}

// Each event in turn makes the plugin's first heap, and then all of them make one.
SCENARIO(heaps_come_and_go_inside_the_loader) {
    static int wanted, uses;
    Plugin::on_event = [](Event event, Library library) {
        if (wanted >> int(event) & 1) use_a_heap(library), uses++;
    };
    for (int events : {1, 2, 4, 8, 15}) {
        wanted = events, uses = 0;
        check_reloads_are_flat(20, [](Library) {});
        CHECK(uses == 40 * int(std::bitset<4>(events).count()));
#ifndef _WIN32
        // No handler may be left behind, pointing at code that is gone.
        in_child([] {});
#endif
        run_threads(1, [](int) {});
    }
}

SCENARIO(delete_works_after_closing) {
    Plugin plugin;
    void *dl = plugin.library.as_dl(Heap::make(plugin.library).handle, VTH_DL_MSVC);
    plugin.close();
    const vth_dl_msvc_vtable *table = *static_cast<vth_dl_msvc_vtable **>(dl);
    run_threads(2, [&](int) {
        table->methods.deallocate(dl, Marked(table->methods.allocate(dl, 99), 99).checked());
    });
    CHECK(table->destructor(dl, 1) == dl);
    CHECK(plugin.is_mapped());
}

SCENARIO(deinit_works_after_closing) {
    Plugin plugin;
    vth_mt_allocator mt = plugin.library.as_mt(Heap::make(plugin.library).handle);
    plugin.close();
    run_threads(
        2, [&](int) { mt.vtable->free(mt.state, Marked(mt.vtable->alloc(mt.state, 99), 99).checked()); });
    CHECK(mt.vtable->deinit(mt.state) == VTH_OK);
    CHECK(plugin.is_mapped());
}

SCENARIO(the_default_heap_outlasts_closing) {
    Plugin plugin;
    Heap heap{plugin.library, plugin.library.default_heap()};
    use_a_heap(plugin.library);
    plugin.close();
    heap.churn();
}

// The heap keeps the plugin loaded, so its destructor runs at exit, and holds the last reference then.
SCENARIO(a_static_heap_in_a_closed_plugin_ends_at_exit) {
    static Heap heap;
    Plugin::on_event = [](Event event, Library library) {
        if (event == Event::static_constructor) heap = Heap::make(library);
        if (event == Event::static_destructor) heap.churn(), heap.destroy(), finish_late();
    };
    expect_late_finishes(1);
    Plugin().close();
}
