// A plugin whose builds differ in a name, NAME, and in the size of a frame, FRAME, but not in their addresses.
#include "cases.hpp"

NOT_INLINED void NAME(vth_allocator *allocator) {
    volatile char frame[FRAME];
    frame[0] = *checked(vth_alloc_zeroed(allocator, 1, 100));
    CHECK(frame[0] == 0);
}

PLUGIN_EXPORT void leak(vth_allocator *allocator) {
    NAME(allocator);
    CHECK(allocator);
}
