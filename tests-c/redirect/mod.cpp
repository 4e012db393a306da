// A plugin with a copy of the library, which redirects itself.
#include "../cpp/support.hpp"
#include "calls.hpp"

static vth_allocator *heap;

PLUGIN_EXPORT const Calls *plugin_calls() { return &OWN; }

PLUGIN_EXPORT void mod_redirect_itself() {
    CHECK(vth_heap_new(nullptr, &heap) == VTH_OK && vth_redirect(&heap, heap) == VTH_OK);
}

PLUGIN_EXPORT size_t mod_live_blocks() { return live_blocks(heap); }
