// Where the heap asks Linux for transparent huge pages.
#include <algorithm>

#include "host.hpp"

#ifdef _WIN32
static size_t count_asking_for_huge_pages(const Blocks &) { return 0; }
#else
#include <sys/mman.h>

// How many of the addresses are in a range that has the advice, or that gets huge pages without it.
static size_t count_asking_for_huge_pages(Blocks addresses) {
    std::sort(addresses.begin(), addresses.end());
    auto below = [&](void *end) { return std::lower_bound(addresses.begin(), addresses.end(), end); };
    FILE *ranges = fopen("/proc/self/smaps", "r");
    CHECK(ranges);
    size_t count = 0, seen = 0, inside = 0;
    int eligible = 0;
    for (char line[4096]; fgets(line, sizeof line, ranges);) {
        void *start, *end;
        if (sscanf(line, "%p-%p ", &start, &end) == 2) seen += inside = below(end) - below(start);
        sscanf(line, "THPeligible: %d", &eligible);
        // This is a range's last line.
        if (!strncmp(line, "VmFlags:", 8) && (eligible || strstr(line, " hg"))) count += inside;
    }
    CHECK(fclose(ranges) == 0 && seen > 0);
    return count;
}

// Within a minute, the kernel would fill such pages again, to make huge pages round the blocks that are left.
SCENARIO(purged_pages_ask_for_no_huge_pages) {
    size_t size = one_of({KiB, 128LL, 64 * KiB}), stride = 2 * MiB / size - 1;
    Heap heap = Heap::make();
    Blocks blocks(128 * MiB / size), purged;
    for (void *&block : blocks) block = heap.touched(size);
    for (size_t index = 0; index < blocks.size(); index++) {
        if (index % stride) vth_free(heap.handle, blocks[index]);
    }
    vth_trim(heap.handle);
    for (void *block : blocks) {
        void *page = static_cast<char *>(block) - uintptr_t(block) % 4096;
        unsigned char state = 0;
        if (mincore(page, 4096, &state) != 0 || !(state & 1)) purged.push_back(block);
    }
    CHECK(count_asking_for_huge_pages(purged) == 0);
    CHECK(purged.size() > blocks.size() / 2);
}
#endif

// Windows gives no huge pages unasked, and there the option only has to be accepted.
SCENARIO(a_heap_can_refuse_huge_pages) {
    size_t size = one_of({KiB, 100 * KiB, 32 * MiB});
    Blocks blocks(128 * MiB / size);
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.no_huge_pages = true;
    Heap usual = Heap::make(), refusing = Heap::make({}, &options);
    // The second time, it can be given the dense memory that the other heap has freed.
    for (int round = 0; round < 2; round++) {
        for (void *&block : blocks) block = refusing.touched(size);
        CHECK(count_asking_for_huge_pages(blocks) == 0);
        refusing.free_all(blocks);
        for (void *&block : blocks) block = usual.touched(size);
        usual.free_all(blocks);
    }
    usual.destroy(), refusing.destroy();
}
