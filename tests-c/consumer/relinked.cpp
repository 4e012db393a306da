// A plugin whose own `new` is on the heap from the start, because it is linked with vtheap::malloc.
#include "testing.h"
#include <vtheap.h>

static const int *const made_on_load = new int(7);

PLUGIN_EXPORT vth_mt_allocator plugin_allocator() {
    CHECK(vth_allocator_of(made_on_load) == vth_default());
    return vth_as_mt(vth_default());
}
