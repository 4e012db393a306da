// Programs that must end the same way on a heap, on a debug allocator around it, and under VTHEAP_DEBUG=1:
// `correct CASE plain|wrapped`.
#include <algorithm>
#include <atomic>
#include <vector>

#include "cases.hpp"

static bool wrapped;
static std::atomic<int> reports;
static vth_report_kind last_report;

static void count_report(const vth_report *report, void *) {
    last_report = report->kind;
    reports++;
}

static bool reported(vth_report_kind kind) { return reports.exchange(0) == 1 && last_report == kind; }

struct subject {
    vth_allocator *heap, *handle;

    explicit subject(size_t capacity = 0, void *region = nullptr, size_t region_size = 0)
        : heap(new_heap(capacity, region, region_size)), handle(wrapped ? new_debug(heap) : heap) {}

    operator vth_allocator *() const { return handle; }

    vth_status destroy() {
        vth_status status = vth_destroy(handle);
        if (wrapped && status != VTH_IN_USE) CHECK(vth_destroy(heap) == VTH_OK);
        return status;
    }
};

static void handles_and_statuses() {
    subject one;
    char *block = checked(vth_alloc(one, 100)), *other = checked(vth_alloc(vth_default(), 100));
    CHECK(vth_allocator_of(block + 99) == one.heap && vth_allocator_of(other) == vth_default());
    CHECK(vth_block_of(one, block + 99) == block && !vth_owns(one, other));
    CHECK(vth_destroy(vth_default()) == VTH_IN_USE);
    vth_allocator *arena = nullptr, *pair = nullptr;
    CHECK(vth_arena_new(one, &arena) == VTH_OK && vth_alloc(arena, 1) && one.destroy() == VTH_IN_USE);
    CHECK(vth_pair_new(one, arena, &pair) == VTH_INDISTINCT && vth_destroy(arena) == VTH_OK);
    CHECK(one.destroy() == VTH_LEAK && reported(VTH_REPORT_LEAK) && !vth_allocator_of(block));
}

static void exact_counters() {
    subject one;
    std::vector<char *> blocks;
    size_t bytes = 0;
    for (size_t size : {0, 1, 16, 100, 5000, 300000, 20000000}) {
        vth_free(one, vth_alloc(one, size));
        char *block = checked(vth_realloc_aligned(one, vth_alloc(one, size + size / 8), size, 64));
        size_t usable = vth_usable_size(one, block);
        std::memset(block, 1, usable);
        blocks.push_back(block);
        bytes += usable;
        CHECK(usable >= size && stats_of(one).live_bytes == bytes && stats_of(one).live_blocks == blocks.size());
    }
    for (char *block : blocks) vth_free(one, block);
    CHECK(stats_of(one).live_bytes == 0 && one.destroy() == VTH_OK);
}

constexpr size_t LIMIT = 16 * MIB;

// Each size follows the last one's frees, so the quarantine has to give way.
static void fill_up(subject one, const char *region) {
    for (size_t size : {250, 1024, 4096, 14336, 40960, 16384, 65536, 131072, 200000, 262144}) {
        std::vector<char *> blocks;
        while (void *block = vth_alloc(one, size)) blocks.push_back(static_cast<char *>(block));
        vth_stats stats = stats_of(one);
        CHECK(stats.live_bytes >= LIMIT / 10 * 9 && stats.live_bytes <= stats.capacity && stats.capacity <= LIMIT);
        CHECK((blocks.back() = checked(vth_realloc(one, blocks.back(), size - 100))));
        for (char *block : blocks) {
            CHECK(!region || (block >= region && block + size <= region + LIMIT));
            vth_free(one, block);
        }
    }
    // There is no room for a copy.
    vth_trim(one);
    char *most = checked(vth_alloc(one, 9 * MIB));
    most[9 * MIB - 1] = 7;
    most = checked(vth_realloc(one, most, 14 * MIB));
    CHECK(most[9 * MIB - 1] == 7 && !vth_realloc(one, most, LIMIT + 1));
    vth_free(one, most);
    vth_free(one, checked(vth_alloc(one, stats_of(one).largest_request)));
    CHECK(one.destroy() == VTH_OK);
}

static void capacity() { fill_up(subject(LIMIT), nullptr); }

static void region() {
    std::vector<char> memory(LIMIT);
    fill_up(subject(0, memory.data(), LIMIT), memory.data());
}

static void region_in_a_block() {
    subject host;
    char *memory = checked(vth_alloc(host, 2 * MIB));
    subject guest(0, memory, 2 * MIB);
    char *block = checked(vth_alloc(guest, MIB));
    block[5] = 7;
    CHECK(vth_allocator_of(block) == guest.heap && host.destroy() == VTH_IN_USE);
    vth_free(host, memory);
    CHECK(reported(VTH_REPORT_IN_USE) && block[5] == 7);
    vth_free(guest, block);
    CHECK(guest.destroy() == VTH_OK);
    vth_free(host, memory);
    CHECK(host.destroy() == VTH_OK);
}

static void freed_memory_is_readable() {
    subject one;
    vth_as_dl(one, VTH_DL_GAME);
    for (size_t size : {size_t(100), MIB, 64 * MIB}) {
        volatile char *block = checked(vth_alloc(one, size));
        vth_free(one, const_cast<char *>(block));
        vth_trim(one);
        (void)block[size - 1];
    }
    CHECK(one.destroy() == VTH_OK);
}

static std::atomic<void *> exchange[64];
static std::atomic<bool> stop;

static void churn(void *allocator) {
    auto *shared = static_cast<vth_allocator *>(allocator);
    for (size_t round = 0; round < 2000 || !stop; round++) {
        void *taken = exchange[round % 64].exchange(checked(vth_alloc(shared, round % 3000)));
        vth_free(shared, round % 64 ? taken : vth_realloc(shared, taken, 100000));
    }
}

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>

static void fork_and_allocate(vth_allocator *allocator) {
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(vth_realloc(allocator, vth_alloc(allocator, 10), 20) && vth_debug_check(allocator) != VTH_CORRUPT ? 0 : 1);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}
#else
static void fork_and_allocate(vth_allocator *) {}
#endif

static void threads_and_fork() {
    subject one;
    test_thread threads[4];
    for (test_thread &thread : threads) thread = thread_start(churn, one.handle);
    for (int round = 0; round < 20; round++) {
        CHECK(vth_debug_check(one) != VTH_CORRUPT);
        fork_and_allocate(one);
    }
    stop = true;
    for (test_thread thread : threads) thread_join(thread);
    for (auto &block : exchange) vth_free(one, block);
    CHECK(one.destroy() == VTH_OK);
}

// The rest are about the debug allocator alone.

static void bounded_quarantine() {
    vth_debug_options options = VTH_DEBUG_OPTIONS_INIT;
    options.quarantine_bytes = MIB;
    vth_allocator *heap = new_heap(), *debug = new_debug(heap, options);
    for (int round = 0; round < 1000; round++) vth_free(debug, vth_alloc(debug, 10000));
    CHECK(stats_of(heap).live_blocks > 90 && stats_of(heap).live_blocks <= MIB / 10000);
    vth_trim(debug);
    CHECK(stats_of(heap).live_blocks == 0 && vth_destroy(heap) == VTH_IN_USE);
}

// Threads that have ended leave the whole quarantine to the one that still frees.
static void shared_quarantine() {
    vth_debug_options options = VTH_DEBUG_OPTIONS_INIT;
    options.quarantine_bytes = MIB;
    vth_allocator *heap = new_heap(), *debug = new_debug(heap, options);
    test_thread threads[8];
    stop = true;
    for (test_thread &thread : threads) thread = thread_start(churn, debug);
    for (test_thread thread : threads) thread_join(thread);
    for (auto &block : exchange) vth_free(debug, block);
    CHECK(stats_of(debug).live_blocks == 0 && stats_of(heap).live_bytes <= MIB + MIB / 4);
    for (int round = 0; round < 1000; round++) vth_free(debug, vth_alloc(debug, 10000));
    CHECK(stats_of(heap).live_bytes > MIB / 10 * 9 && vth_destroy(debug) == VTH_OK && vth_destroy(heap) == VTH_OK);
}

// A table that knows its blocks, as `malloc` does not.
static void *table_blocks[200];
static const vth_mt_vtable strict_table = {
    [](void *, size_t size) { return *std::find(table_blocks, std::end(table_blocks), nullptr) = malloc(size); },
    nullptr,
    [](void *, void *block) {
        void **known = std::find(table_blocks, std::end(table_blocks), block);
        CHECK(known != std::end(table_blocks));
        free(std::exchange(*known, nullptr));
    },
    nullptr};

static void double_free_after_the_quarantine() {
    for (bool debug_is_previous : {false, true}) {
        vth_allocator *table = nullptr, *takeover = nullptr;
        CHECK(vth_from_mt({&strict_table, nullptr}, nullptr, &table) == VTH_OK);
        vth_allocator *previous = debug_is_previous ? new_debug(table) : table;
        CHECK(vth_takeover_new(new_heap(), previous, &takeover) == VTH_OK && vth_takeover_retire(takeover) == VTH_OK);
        vth_allocator *outer = debug_is_previous ? takeover : new_debug(takeover);
        void *older = strict_table.alloc(nullptr, 100), *blocks[100];
        for (void *&block : blocks) block = checked(vth_alloc(outer, 100));
        for (void *block : blocks) vth_free(outer, block);
        vth_trim(outer);
        for (void *block : blocks) {
            vth_free(outer, block);
            CHECK(reported(VTH_REPORT_DOUBLE_FREE));
            CHECK(!vth_realloc(outer, block, 10) && reported(VTH_REPORT_DOUBLE_FREE));
        }
        vth_free(outer, older);
        CHECK(std::count(table_blocks, std::end(table_blocks), nullptr) == 200);
    }
}

static void options_of_the_first_release() {
    vth_debug_options options = VTH_DEBUG_OPTIONS_INIT;
    options.struct_size = offsetof(vth_debug_options, skip_stacks);
    options.quarantine_bytes = 1;
    vth_allocator *heap = new_heap(), *debug = new_debug(heap, options);
    vth_free(debug, checked(vth_alloc(debug, 10)));
    CHECK(stats_of(heap).live_blocks == 0);
}

static void guards_give_way_unless_told_not_to() {
    for (bool always : {false, true}) {
        vth_debug_options options = VTH_DEBUG_OPTIONS_INIT;
        options.always_guard = always;
        options.skip_symbols = true;
        vth_allocator *debug = new_debug(new_heap(LIMIT), options);
        CHECK(vth_alloc(debug, 1000) && vth_usable_size(debug, vth_alloc(debug, 1000)) == 1000);
        for (int round = 0; round < 5000; round++) CHECK(vth_alloc(debug, 1000));
        char *late = checked(vth_alloc(debug, 1001));
        if (always) poke(late, 1001);
        CHECK(vth_debug_check(debug) == (always ? VTH_CORRUPT : VTH_OK) && reports.exchange(0) == always);
    }
}

static void second_slots_of_a_pair() {
    vth_allocator *first = new_heap(), *second = new_heap(), *pair = nullptr;
    CHECK(vth_pair_new(first, second, &pair) == VTH_OK);
    auto *dl = static_cast<vth::DLAllocator *>(vth_as_dl(new_debug(pair), VTH_DL_NATIVE));
    void *one = dl->reallocate2(dl->allocate(10), 20), *two = dl->reallocate(dl->allocate2(10), 20);
    CHECK(vth_allocator_of(one) == first && vth_allocator_of(two) == second);
    dl->deallocate2(one);
    dl->deallocate(two);
    delete dl;
    CHECK(stats_of(pair).live_blocks == 0);
}

static void blocks_older_than_a_takeover() {
    vth_allocator *ours = new_heap(), *previous = nullptr, *takeover = nullptr;
    CHECK(vth_from_mt(vth_mt_malloc(), nullptr, &previous) == VTH_OK);
    CHECK(vth_takeover_new(ours, previous, &takeover) == VTH_OK);
    char *known = checked(vth_alloc(previous, 50)), *unknown = checked(malloc(50));
    vth_allocator *debug = new_debug(takeover);
    unknown[49] = 7;
    unknown = checked(vth_realloc(debug, unknown, 5000));
    CHECK(unknown[49] == 7 && vth_usable_size(debug, known) >= 50 && vth_owns(debug, known));
    char *fresh = checked(vth_alloc(debug, 50));
    for (char *block : {known, unknown, fresh}) vth_free(debug, block);
    CHECK(reports == 0 && stats_of(previous).live_blocks == 0);
    vth_free(debug, fresh);
    CHECK(reported(VTH_REPORT_DOUBLE_FREE) && vth_destroy(debug) == VTH_OK && stats_of(ours).live_blocks == 0);
}

static void bad_arguments() {
    vth_debug_options options = VTH_DEBUG_OPTIONS_INIT;
    vth_allocator *arena = nullptr, *out = nullptr;
    CHECK(vth_arena_new(vth_default(), &arena) == VTH_OK);
    options.struct_size = 1;
    CHECK(vth_debug_new(arena, &options, &out) == VTH_BAD_STRUCT_SIZE);
    CHECK(vth_debug_new(nullptr, nullptr, &out) == VTH_NULL_ALLOCATOR);
    CHECK(vth_debug_new(arena, nullptr, nullptr) == VTH_NULL_OUTPUT && !out);
    CHECK(vth_debug_check(nullptr) == VTH_NULL_ALLOCATOR && vth_debug_check(arena) == VTH_WRONG_KIND);
    CHECK(vth_debug_write_folded(arena, "unused") == VTH_WRONG_KIND && vth_destroy(arena) == VTH_OK);
}

int main(int, char **argv) {
    wrapped = std::strcmp(argv[2], "wrapped") == 0;
    vth_set_report_handler(count_report, nullptr);
    run_case(argv[1], {CASE(handles_and_statuses), CASE(exact_counters), CASE(capacity), CASE(region),
                       CASE(region_in_a_block), CASE(freed_memory_is_readable), CASE(threads_and_fork),
                       CASE(bounded_quarantine), CASE(guards_give_way_unless_told_not_to),
                       CASE(second_slots_of_a_pair), CASE(blocks_older_than_a_takeover), CASE(bad_arguments),
                       CASE(shared_quarantine), CASE(double_free_after_the_quarantine),
                       CASE(options_of_the_first_release)});
    CHECK(reports == 0);
}
