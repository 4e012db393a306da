// Each adapter and wrapper beside what is beneath it, and arenas beside the standard library's.
// All are called as a DLAllocator. An operation is a free and an allocation, or in an arena an allocation.
#include "probe.hpp"

static Timing churn_second(Load load, Allocator* heap) {
    return churn(load, [=](size_t size) { return heap->allocate2(size); },
                 [=](void* block, size_t) { heap->deallocate2(block); });
}

static void wrappers(const Table& table, Load load) {
    auto row = [&](std::string name, Timing subject, const char* against, Allocator* beneath) {
        table.row(name + ", " + load.name, subject, against, churn(load, beneath));
    };
    vth_allocator *heap = make_heap(), *other = make_heap();
    Allocator* host = peer_heap();
    vth_allocator* foreign = make(vth_from_dl, host, VTH_DL_NATIVE);
    Allocator* pair = dl(make(vth_pair_new, heap, other));
    Allocator* mixed = dl(make(vth_pair_new, heap, foreign));
    Allocator* takeover = dl(make(vth_takeover_new, heap, foreign));
    vth_allocator* retired = make(vth_takeover_new, heap, foreign);
    require(vth_takeover_retire(retired) == VTH_OK, "not retired");

    row("from_dl over a heap", churn(load, dl(make(vth_from_dl, dl(heap), VTH_DL_NATIVE))), "heap", dl(heap));
    row("from_dl over malloc", churn(load, dl(foreign)), "malloc as DLAllocator", host);
    row("pair: first heap", churn(load, pair), "heap", dl(heap));
    row("pair: second heap", churn_second(load, pair), "heap", dl(other));
    row("pair: second is foreign", churn_second(load, mixed), "malloc as DLAllocator", host);
    row("takeover", churn(load, takeover), "heap", dl(heap));
    row("takeover: retired", churn(load, dl(retired)), "malloc as DLAllocator", host);
}

// The slowest thread's time.
static Timing together(int threads, Timing timing) {
    return [=] {
        std::vector<double> times(threads);
        in_threads(threads, [&](int thread) { times[thread] = Timing(timing)(); });
        return *std::max_element(times.begin(), times.end());
    };
}

static void debugging(const Table& table, Load load, int threads = 1) {
    load.steps /= load.most > 4096 ? 100 : 10;
    auto row = [&](std::string name, size_t skip_stacks, size_t quarantine_bytes) {
        vth_debug_options options = VTH_DEBUG_OPTIONS_INIT;
        options.skip_stacks = skip_stacks;
        options.quarantine_bytes = quarantine_bytes;
        vth_allocator* heap = make_heap();
        auto timing = [&](vth_allocator* allocator) {
            return threads > 1 ? together(threads, churn(load, dl(allocator))) : churn(load, dl(allocator));
        };
        table.row(name + ", " + load.name, timing(make(vth_debug_new, heap, &options)), "heap", timing(make_heap()));
    };
    row("debug: stacks", 0, 0);
    row("debug: guards and quarantine", 1, 0);
    row("debug: guards alone", 1, 1);
}

static void tables(const Table& table, Load load, int threads = 1) {
    Timing direct = churn(load, [](size_t size) { return malloc(size); }, [](void* block, size_t) { free(block); });
    for (bool thread_safe : {true, false}) {
        vth_mt_options options = VTH_MT_OPTIONS_INIT;
        options.thread_safe = thread_safe;
        Timing adapted = churn(load, dl(make(vth_from_mt, vth_mt_malloc(), &options)));
        table.row(std::string(thread_safe ? "from_mt" : "from_mt with a lock") + ", " + load.name,
                  threads > 1 ? together(threads, adapted) : adapted, "malloc",
                  threads > 1 ? together(threads, direct) : direct);
    }
}

struct Batch {
    const char* name;
    size_t count, least, most, alignment;
};

// Allocates a batch and resets, over and over. The resets are timed too.
template <class Allocate, class Reset>
static Timing batches(Batch batch, Allocate allocate, Reset reset) {
    return [=] {
        constexpr size_t total = 2'000'000;
        Sizes sizes(batch.least, batch.most);
        Random random{18};
        return nanoseconds([&] {
            for (size_t done = 0; done < total; done += batch.count) {
                for (size_t i = 0; i < batch.count; ++i) stamp(allocate(sizes.draw(random), batch.alignment));
                reset();
            }
        }) / total;
    };
}

static void arena(const Table& table, std::string name, Batch batch, vth_allocator* ours,
                  std::pmr::monotonic_buffer_resource* standard) {
    auto ours_allocate = [face = dl(ours)](size_t size, size_t to) { return face->allocate_aligned(size, to); };
    auto standard_allocate = [base = opaque(standard)](size_t size, size_t to) { return base->allocate(size, to); };
    table.row(name + ", " + batch.name, batches(batch, ours_allocate, [=] { vth_arena_reset(ours); }),
              "pmr monotonic buffer", batches(batch, standard_allocate, [=] { standard->release(); }));
}

int main(int argc, char** argv) {
    Table table(argc, argv);
    // glibc and libstdc++ skip their locks until a process has had a second thread, which any host has.
    std::thread([] {}).join();
    for (Load load : {temporaries, small_blocks, large_blocks}) wrappers(table, load);
    for (Load load : {temporaries, small_blocks, large_blocks}) debugging(table, load);
    debugging(table, {"two threads", 4'000, 16, 1024, 2'000'000}, 2);
    tables(table, temporaries);
    tables(table, {"1,000 live", 1'000, 16, 256, 1'000'000});
    tables(table, {"1,000,000 live", 1'000'000, 16, 256, 300'000});
    tables(table, {"medium", 1'000, 1 << 10, 64 << 10, 300'000});
    tables(table, large_blocks);
    tables(table, {"two threads", 4'000, 16, 1024, 500'000}, 2);
    for (Batch batch : {Batch{"100 small blocks", 100, 16, 128, 16},
                        {"1,000 small blocks", 1'000, 16, 128, 16},
                        {"100,000 small blocks", 100'000, 16, 128, 16},
                        {"10,000 aligned to 64", 10'000, 16, 128, 64},
                        {"1,000 of 1 to 16 KiB", 1'000, 1 << 10, 16 << 10, 16}}) {
        std::vector<char> ours(batch.most * batch.count), theirs(ours);
        std::pmr::monotonic_buffer_resource growing, fixed(theirs.data(), theirs.size());
        arena(table, "arena on a heap", batch, make(vth_arena_new, make_heap()), &growing);
        arena(table, "arena in a buffer", batch, make(vth_arena_in, ours.data(), ours.size()), &fixed);
    }
}
