// The address of a function of libstdc++ moves that library, although it is a stub's in this program.
#include <cstdlib>
#include <exception>

#include "testing.h"
#include "vtheap.h"

static size_t live_blocks(vth_allocator *heap) {
    vth_stats stats = VTH_STATS_INIT;
    CHECK(vth_get_stats(heap, &stats) == VTH_OK);
    return stats.live_blocks;
}

int main() {
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    vth_allocator *heap;
    CHECK(vth_heap_new(&options, &heap) == VTH_OK);
    CHECK(vth_redirect(reinterpret_cast<const void *>(&std::terminate), heap) == VTH_OK);
    void *programs = std::malloc(100);
    CHECK(live_blocks(heap) == 0);
    void *librarys = operator new(100);
    CHECK(live_blocks(heap) == 1);
    operator delete(librarys);
    std::free(programs);
    CHECK(live_blocks(heap) == 0);
}
