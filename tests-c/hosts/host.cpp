#include "host.hpp"

#include <utility>

static const Scenario *scenarios;

Scenario::Scenario(const char *name, void (*run)()) : name(name), run(run), next(scenarios) {
    scenarios = this;
}

Heap Heap::make(Library library, const vth_heap_options *options) {
    Heap heap{library};
    CHECK(library.heap_new(options, &heap.handle) == VTH_OK);
    return heap;
}

Heap Heap::in_region(size_t size) {
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    CHECK(options.region = malloc(options.region_size = size));
    return make({}, &options);
}

void Heap::free_all(Blocks &blocks) const {
    for (void *&block : blocks) library.free(handle, std::exchange(block, nullptr));
}

vth_stats Heap::stats() const {
    vth_stats stats = VTH_STATS_INIT;
    CHECK(library.get_stats(handle, &stats) == VTH_OK);
    return stats;
}

void Heap::churn(int blocks) const {
    static std::atomic<uint64_t> seed;
    Random random(seed++);
    Marked live[32];
    while (blocks--) {
        Marked &slot = live[random.below(32)];
        free(slot);
        slot = allocate(random.size(blocks % 8 ? 8 : 16));
    }
    for (const Marked &block : live) free(block);
}

void Heap::use_lightly(long long enough) const {
    for (int step = 0; step < 200 && usage().memory > enough; step++) {
        free(allocate(64));
        sleep_ms(20);
    }
}

void Reports::listen() {
    count = 0;
    auto keep = [](const vth_report *report, void *) {
        if (count++ == 0) fprintf(stderr, "%s\n", report->message);
        kind = report->kind, address = report->address;
    };
    vth_set_report_handler(keep, nullptr);
}

PLUGIN_EXPORT void host_event(Event event, Library library) { Plugin::on_event(event, library); }

Plugin::Plugin(int index) : path(paths[index]), module(plugin_open(path)) {
    library = *reinterpret_cast<const Library *(*)()>(plugin_function(module, "plugin_library"))();
    inside_library = library.version();
}

bool Plugin::is_mapped() const {
#ifdef _WIN32
    MEMORY_BASIC_INFORMATION range;
    return VirtualQuery(inside_library, &range, sizeof range) && range.State == MEM_COMMIT &&
           range.Type == MEM_IMAGE;
#else
    Dl_info symbol;
    return dladdr(inside_library, &symbol);
#endif
}

static int finishes_left = 1;
static bool main_returned;

void expect_late_finishes(int count) { finishes_left += count; }

static void finish() {
    if (--finishes_left > 0) return;
    // Not through stdio, which may have been shut down.
#ifdef _WIN32
    DWORD written;
    CHECK(WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), "finished\n", 9, &written, nullptr));
#else
    CHECK(write(STDOUT_FILENO, "finished\n", 9) == 9);
#endif
}

void finish_late() {
    CHECK(main_returned);
    finish();
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    Plugin::paths = argv + 2;
    Plugin::count = argc - 2;
    const Scenario *scenario = scenarios;
    while (scenario && strcmp(scenario->name, argv[1])) scenario = scenario->next;
    CHECK(scenario);
    scenario->run();
    fflush(stdout);
    main_returned = true;
    finish();
}
