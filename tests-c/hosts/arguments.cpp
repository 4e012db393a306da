// Bad arguments get a status whose message names the cause, and leave outputs alone.
#include <cstddef>

#include "host.hpp"

static vth_allocator *out;

#define REFUSED(call, status, cause)                                                                         \
    CHECK((call) == (status) && strstr(vth_status_message(status), cause) && !out)

SCENARIO(bad_arguments_get_a_status) {
    Heap owner = Heap::make();
    vth_allocator *heap = owner.handle;
    void *dl = vth_as_dl(heap, VTH_DL_MSVC);
    vth_stats stats = VTH_STATS_INIT;
    static char buffer[4096];

#define NULL_HANDLE(call) REFUSED(call, VTH_NULL_ALLOCATOR, "handle is null")
    NULL_HANDLE(vth_destroy(nullptr));
    NULL_HANDLE(vth_get_stats(nullptr, &stats));
    NULL_HANDLE(vth_set_id(nullptr, 1));
    NULL_HANDLE(vth_set_heap_flags(nullptr, 1));
    NULL_HANDLE(vth_arena_new(nullptr, &out));
    NULL_HANDLE(vth_arena_reset(nullptr));
    NULL_HANDLE(vth_debug_new(nullptr, nullptr, &out));
    NULL_HANDLE(vth_debug_check(nullptr));
    NULL_HANDLE(vth_from_dl(nullptr, VTH_DL_MSVC, &out));
    NULL_HANDLE(vth_pair_new(nullptr, heap, &out));
    NULL_HANDLE(vth_pair_new(heap, nullptr, &out));
    NULL_HANDLE(vth_takeover_new(nullptr, heap, &out));
    NULL_HANDLE(vth_takeover_new(heap, nullptr, &out));
    NULL_HANDLE(vth_takeover_retire(nullptr));

#define NULL_OUTPUT(call) REFUSED(call, VTH_NULL_OUTPUT, "output pointer is null")
    NULL_OUTPUT(vth_heap_new(nullptr, nullptr));
    NULL_OUTPUT(vth_get_stats(heap, nullptr));
    NULL_OUTPUT(vth_arena_new(heap, nullptr));
    NULL_OUTPUT(vth_arena_in(buffer, sizeof buffer, nullptr));
    NULL_OUTPUT(vth_debug_new(heap, nullptr, nullptr));
    NULL_OUTPUT(vth_from_dl(dl, VTH_DL_MSVC, nullptr));
    NULL_OUTPUT(vth_from_mt(vth_mt_malloc(), nullptr, nullptr));
    NULL_OUTPUT(vth_pair_new(heap, vth_default(), nullptr));
    NULL_OUTPUT(vth_takeover_new(heap, vth_default(), nullptr));

    for (vth_dl_layout layout : {0u, 4u, ~0u}) {
        REFUSED(vth_from_dl(dl, layout, &out), VTH_UNKNOWN_LAYOUT, "layout");
        CHECK(!vth_as_dl(heap, layout));
    }

#define WRONG_SIZE(call) REFUSED(call, VTH_BAD_STRUCT_SIZE, "struct_size")
    for (size_t size : {size_t(0), size_t(7), size_t(4096), SIZE_MAX}) {
        vth_heap_options heap_options = VTH_HEAP_OPTIONS_INIT;
        vth_mt_options mt_options = VTH_MT_OPTIONS_INIT;
        vth_debug_options debug_options = VTH_DEBUG_OPTIONS_INIT;
        heap_options.struct_size = mt_options.struct_size = debug_options.struct_size = stats.struct_size =
            size;
        WRONG_SIZE(vth_heap_new(&heap_options, &out));
        WRONG_SIZE(vth_from_mt(vth_mt_malloc(), &mt_options, &out));
        WRONG_SIZE(vth_debug_new(heap, &debug_options, &out));
        WRONG_SIZE(vth_get_stats(heap, &stats));
    }

    // Calls that return no status fail or do nothing.
    CHECK(!vth_alloc(nullptr, 1) && !vth_alloc_zeroed(nullptr, 1, 1) && !vth_alloc_aligned(nullptr, 1, 64));
    CHECK(!vth_realloc(nullptr, buffer, 1) && !vth_realloc_aligned(nullptr, buffer, 1, 64));
    CHECK(!vth_usable_size(nullptr, buffer) && !vth_owns(nullptr, buffer) && !vth_block_of(nullptr, buffer));
    CHECK(!vth_as_dl(nullptr, VTH_DL_MSVC) && !vth_as_mt(nullptr).vtable);
    vth_free(nullptr, buffer);
    vth_trim(nullptr);

    // No refused call has kept a hold on it.
    owner.destroy();
}

SCENARIO(heap_options_of_version_0_1_still_work) {
    struct Released {
        size_t struct_size, capacity;
        void *region;
        size_t region_size;
        const char *name;
        bool keep_freed_readable;
    };
    // An older program leaves anything in its struct's padding, so no newer field may lie there.
    CHECK(offsetof(vth_heap_options, no_huge_pages) >= sizeof(Released));
    Released given[2];
    memset(given, one_of({0x00, 0xFF}), sizeof given);
    Released &options = given[0];
    options.struct_size = sizeof options, options.capacity = 16 * MiB;
    options.region = malloc(options.region_size = 32 * MiB);
    options.name = "released", options.keep_freed_readable = false;
    Heap heap = Heap::make({}, reinterpret_cast<vth_heap_options *>(given));
    Marked block = heap.allocate(MiB);
    CHECK(heap.stats().capacity == options.capacity && !heap.try_allocate(16 * MiB));
    CHECK(uintptr_t(block.start) - uintptr_t(options.region) < options.region_size);
    heap.free(block);
    heap.churn();
    heap.destroy();
}
