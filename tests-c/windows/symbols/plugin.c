/* Has a leak reported three times: as it is loaded, when its host calls it, and as the process ends. */
#include "testing.h"
#include <vtheap.h>

/* A macro, so that each use is a call site whose name has not been looked up yet. */
#define LEAK()                                                                                               \
    vth_allocator *debug;                                                                                    \
    CHECK(vth_debug_new(vth_default(), NULL, &debug) == VTH_OK);                                             \
    CHECK(vth_alloc(debug, 100) && vth_destroy(debug) == VTH_LEAK)

PLUGIN_EXPORT void leak_on_load(void) { LEAK(); }
static void leak_on_exit(void) { LEAK(); }

BOOL WINAPI DllMain(HINSTANCE module, DWORD reason, void *reserved) {
    (void)module, (void)reserved;
    if (reason == DLL_PROCESS_ATTACH) leak_on_load();
    if (reason == DLL_PROCESS_DETACH) leak_on_exit();
    return TRUE;
}
