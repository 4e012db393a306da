// The sampling profiler.

// Leaks 100 MiB at each of three sites, from a heap that was already running.
static void leaks_among_churn() {
    vth::ref heap = vth::default_heap();
    Random random{1};
    std::vector<char *> earlier;
    for (int count = 0; count < 20'000; ++count) earlier.push_back(game::load_level(heap, 16 + random.below(2000)));
    CHECK(vth_profile_start(heap.get(), 0) == VTH_OK);
    for (char *block : earlier) heap.deallocate(block);
    for (int count = 0; count < 5'000'000; ++count) heap.deallocate(game::temporary(heap, 4000));
    for (std::size_t bytes = 0; bytes < 100 * MiB; bytes += 256) {
        game::leak_small(heap, 256);
        for (int count = 0; count < 7; ++count) heap.deallocate(game::temporary(heap, 256));
    }
    for (std::size_t bytes = 0; bytes < 100 * MiB;) {
        std::size_t size = std::size_t{16} << random.below(14);
        bytes += heap.usable_size(game::leak_mixed(heap, size));
        heap.deallocate(game::temporary(heap, size));
    }
    for (int count = 0; count < 100; ++count) {
        CHECK(heap.reallocate(game::temporary(heap, 8 * MiB), 0));
        game::leak_large(heap, MiB);
    }
    CHECK(vth_profile_write_folded(heap.get(), file) == VTH_OK);
}

// Keeps 500 blocks of 64 bytes. Another thread frees the rest, after a trim.
static void every_block_sampled() {
    vth::heap heap;
    CHECK(heap.start_profile(1) == VTH_OK);
    std::vector<char *> kept, freed;
    for (int count = 0; count < 500; ++count) {
        kept.push_back(game::leak_small(heap, 64));
        freed.push_back(game::temporary(heap, count % 50 ? 64 : MiB));
    }
    heap.trim();
    auto free_all = [&] {
        for (char *block : freed) heap.deallocate(heap.reallocate(block, 2 * MiB));
    };
    thread_join(spawn(free_all));
    CHECK(heap.stats().live_blocks == 500 && heap.write_profile(file) == VTH_OK);
    for (char *block : kept) heap.deallocate(block);
    CHECK(heap.destroy() == VTH_OK);
}

// No sample outlives its block, whatever other threads were doing when the profile changed.
static void profile_comes_and_goes() {
    vth::heap heap;
    std::atomic<bool> done{false};
    auto one = [&] { churn_until(heap, done, 1); };
    auto other = [&] { churn_until(heap, done, 2); };
    test_thread threads[] = {spawn(one), spawn(other)};
    for (std::size_t round = 0; round < 30; ++round) {
        CHECK(heap.stop_profile() == VTH_OK && heap.start_profile(round % 3 * 999, round % 2 * 8) == VTH_OK);
        sleep_ms(2);
        if (round % 4 == 0) heap.trim();
    }
    done = true;
    for (test_thread thread : threads) thread_join(thread);
    CHECK(heap.write_profile(file) == VTH_OK);
    heap.trim();
    CHECK(heap.usage().committed_bytes == 0 && heap.destroy() == VTH_OK);
}

static void profiled_heap_fills() {
    std::vector<char> region(16 * MiB);
    for (std::size_t rate : {0, 1, 4096}) {
        vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
        options.region = region.data(), options.region_size = region.size();
        vth::heap in_region(options), limited("limited", 16 * MiB);
        CHECK(in_region.start_profile(rate, 4) == VTH_WRONG_KIND);
        for (vth::ref heap : {vth::ref(in_region), vth::ref(limited)}) {
            CHECK(heap.start_profile(rate) == VTH_OK);
            for (std::size_t size : {512, 20'000}) {
                std::vector<void *> blocks;
                while (void *block = heap.allocate(size)) blocks.push_back(block);
                CHECK(heap.stats().live_bytes > 16 * MiB / 10 * 9 && heap.stats().live_bytes <= 16 * MiB);
                // Every hole can be had again, among sampled blocks too.
                for (std::size_t index = 0; index < blocks.size(); index += 2) heap.deallocate(blocks[index]);
                for (std::size_t index = 0; index < blocks.size(); index += 2) CHECK(blocks[index] = heap.allocate(size));
                for (void *block : blocks) heap.deallocate(block);
            }
        }
    }
}

static void profile_errors() {
    vth::heap heap;
    vth::arena arena(heap);
    CHECK(vth_profile_start(nullptr, 0) == VTH_NULL_ALLOCATOR && arena.start_profile() == VTH_WRONG_KIND);
    CHECK(heap.write_profile(file) == VTH_NOT_PROFILING && heap.start_profile(SIZE_MAX) == VTH_OK);
    CHECK(heap.write_profile(nullptr) == VTH_NULL_OUTPUT && heap.write_profile("no/such/folder") == VTH_WRITE_FAILED);
    vth_profile_options options = VTH_PROFILE_OPTIONS_INIT;
    options.struct_size = 3;
    CHECK(vth_profile_start_with(heap.get(), &options) == VTH_BAD_STRUCT_SIZE);
}

// For the environment variables: it calls no profiler. It goes on until FILE exists, if that is given.
static void leaks_for_a_while() {
    vth::heap level("level");
    game::load_level(level, 4 * MiB);
    for (int round = 0; round < 600; ++round) {
        game::leak_large(vth::default_heap(), MiB);
        FILE *written = file ? fopen(file, "r") : nullptr;
        if (written) fclose(written);
        if (written || !file) break;
        sleep_ms(100);
    }
    CHECK(level.destroy() == VTH_LEAK);
}

static void makes_a_heap_in_a_region() {
    std::vector<char> region(MiB);
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.region = region.data(), options.region_size = region.size();
    CHECK(vth::heap(options).destroy() == VTH_OK);
}

// FILE is a plugin with the static library, which is a new copy each time that it is loaded.
static void leaks_in_three_copies() {
    game::leak_large(vth::default_heap(), MiB);
    for (std::size_t size : {2 * MiB, 3 * MiB}) {
        void *plugin = plugin_open(file);
        reinterpret_cast<void (*)(std::size_t)>(plugin_function(plugin, "leak"))(size);
        plugin_close(plugin);
    }
}

static void leaks_in_another_folder() {
    game::leak_large(vth::default_heap(), MiB);
#ifdef _WIN32
    CHECK(SetCurrentDirectoryA(file));
#else
    CHECK(chdir(file) == 0);
#endif
}

#ifdef _WIN32
// As when a `DllMain` waits for a thread whose allocation finds a profile due.
static void leaks_while_the_loader_waits() {
    void *ntdll = plugin_open("ntdll.dll");
    auto lock = reinterpret_cast<LONG (*)(ULONG, ULONG *, ULONG_PTR *)>(plugin_function(ntdll, "LdrLockLoaderLock"));
    auto unlock = reinterpret_cast<LONG (*)(ULONG, ULONG_PTR)>(plugin_function(ntdll, "LdrUnlockLoaderLock"));
    std::atomic<int> step{0};
    auto reaches = [&](int wanted) {
        for (int round = 0; round < 2000 && step < wanted; ++round) sleep_ms(10);
        return step >= wanted;
    };
    auto allocate = [&] {
        vth::ref heap = vth::default_heap();
        step = 1;
        CHECK(reaches(2));
        sleep_ms(1100);
        game::leak_large(heap, MiB);
        step = 3;
    };
    test_thread thread = spawn(allocate);
    ULONG_PTR cookie = 0;
    CHECK(reaches(1) && lock(0, nullptr, &cookie) == 0);
    step = 2;
    bool has_allocated = reaches(3);
    CHECK(unlock(0, cookie) == 0);
    thread_join(thread);
    CHECK(has_allocated);
    game::leak_large(vth::default_heap(), MiB);
}
#else
// Prints the child's id.
static void leaks_in_a_child() {
    game::leak_large(vth::default_heap(), MiB);
    pid_t child = fork();
    if (child == 0) return void(game::leak_large(vth::default_heap(), 2 * MiB));
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    printf("%d", child);
}
#endif
