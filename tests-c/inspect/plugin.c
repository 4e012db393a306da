/* A plugin that leaks from a heap of its own, and can then be unloaded. */
#include <vtheap.h>

#include "../testing.h"

PLUGIN_EXPORT void leak(size_t size) {
    vth_allocator *heap;
    CHECK(vth_heap_new(NULL, &heap) == VTH_OK && vth_alloc(heap, size) && vth_destroy(heap) == VTH_LEAK);
}
