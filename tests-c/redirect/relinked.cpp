// A plugin that is linked with vtheap::malloc. It includes vtheap's header only to check where its blocks are.
#include "rules.hpp"

struct Early {
    void *block = malloc(100), *aligned = OWN.allocate_aligned(100, 64);
    ~Early() { free(block), OWN.release_aligned(aligned); }
};

#ifdef _MSC_VER
#pragma init_seg(lib)
static Early early;
#else
static Early early __attribute__((init_priority(101)));
#endif

PLUGIN_EXPORT const Calls *plugin_calls() { return &OWN; }

// The table stays the runtime's, even under a takeover by the very heap that `malloc` now leads to.
static void check_takeover_of_malloc() {
    Reports reports;
    size_t before = live_blocks(vth_default());
    vth_mt_allocator table = vth_mt_malloc();
    void *older = table.vtable->alloc(table.state, 100);
    vth_allocator *previous, *takeover;
    CHECK(vth_from_mt(table, nullptr, &previous) == VTH_OK);
    CHECK(vth_takeover_new(vth_default(), previous, &takeover) == VTH_OK);
    void *newer = vth_alloc(takeover, 100);
    CHECK(vth_takeover_retire(takeover) == VTH_OK);
    void *retired = vth_alloc(takeover, 100);
    CHECK(older && !vth_allocator_of(older) && vth_allocator_of(newer) && retired && !vth_allocator_of(retired));
    for (void *block : {older, newer, retired}) vth_free(takeover, vth_realloc(takeover, block, 1000));
    CHECK(vth_destroy(takeover) == VTH_OK && vth_destroy(previous) == VTH_OK && live_blocks(vth_default()) == before);
}

PLUGIN_EXPORT void mod_check(const Calls *host) {
    CHECK(vth_allocator_of(early.block) == vth_default());
    Rules(vth_default(), OWN, *host).check();
    check_takeover_of_malloc();
}

#ifdef FAILS_TO_LOAD
extern "C" BOOL WINAPI DllMain(HINSTANCE, DWORD, void *) { return FALSE; }
#endif
