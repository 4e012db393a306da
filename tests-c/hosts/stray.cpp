// Games write to blocks that they have freed, and read past the end of live ones.
#include <algorithm>

#include "host.hpp"

// Stays zero: no stray pointer may lead the heap here.
alignas(64) static uintptr_t elsewhere[16];

// A heap with 256 blocks, of which two are freed. The later one then gets a stray write.
class Victim {
    size_t size;
    Heap heap = Heap::make();
    std::vector<Marked> live;

public:
    uintptr_t *freed;

    Victim(size_t size, bool freed_remotely) : size(size) {
        Reports::listen();
        allocate(256);
        freed = reinterpret_cast<uintptr_t *>(live[5].start);
        auto free_two = [&](int) { heap.free(live[4]), heap.free(live[5]); };
        freed_remotely ? run_threads(1, free_two) : free_two(0);
        live.erase(live.begin() + 4, live.begin() + 6);
    }

    static constexpr int VALUES = 5;

    // Returns whether that changed the word.
    bool write(int word, int value) {
        volatile uintptr_t &target = freed[word];
        uintptr_t old = target;
        uintptr_t values[VALUES] = {0, 7, uintptr_t(elsewhere), uintptr_t(live[9].start), uintptr_t(freed)};
        target = values[value];
        return old != values[value];
    }

    void trim() const { vth_trim(heap.handle); }

    void allocate(int count) {
        while (count--) live.push_back(heap.allocate(size));
    }

    // Every block is the heap's own, was given out once, and can be freed.
    void check_and_destroy() {
        std::sort(live.begin(), live.end(), [](auto &one, auto &other) { return one.start < other.start; });
        for (size_t index = 0; index < live.size(); index++) {
            CHECK(vth_allocator_of(live[index].start) == heap.handle);
            CHECK(index == 0 || live[index - 1].start + size <= live[index].start);
        }
        CHECK(heap.live_blocks() == live.size());
        for (const Marked &block : live) heap.free(block);
        heap.destroy();
        for (uintptr_t word : elsewhere) CHECK(word == 0);
    }
};

// A block that its own thread has just freed is in that thread's cache, which chains it by its first word.
SCENARIO(a_write_after_free_is_reported) {
    size_t size = one_of({64, 16, 1000});
    int changes = 0;
    for (int value = 0; value < Victim::VALUES; value++) {
        Victim victim(size, false);
        bool changed = victim.write(0, value);
        victim.allocate(1000);
        victim.check_and_destroy();
        CHECK(Reports::count == int(changed));
        CHECK(!changed || (Reports::kind == VTH_REPORT_WRITE_AFTER_FREE && Reports::address == victim.freed));
        changes += changed;
    }
    CHECK(changes >= Victim::VALUES - 1);
}

// Where the heap keeps nothing in the word, it need not notice.
SCENARIO(a_write_after_free_leaves_the_heap_sound) {
    size_t size = one_of({64, 16, 5000});
    for (int variant = 0; variant < 8 * Victim::VALUES; variant++) {
        bool freed_remotely = variant & 1, second_word = variant & 2, trimmed = variant & 4;
        Victim victim(size, freed_remotely);
        victim.write(second_word, variant / 8);
        if (trimmed) victim.trim();
        victim.allocate(1000);
        victim.check_and_destroy();
        CHECK(Reports::count == 0 || (Reports::count == 1 && Reports::kind == VTH_REPORT_WRITE_AFTER_FREE));
    }
}

static void check_readable_past(const Heap &heap, const void *block) {
    const char *end = static_cast<const char *>(block) + vth_usable_size(heap.handle, block);
    for (const char *address : {end, end + 4095}) {
#ifdef _WIN32
        // A fault would start the debugger.
        MEMORY_BASIC_INFORMATION range;
        CHECK(VirtualQuery(address, &range, sizeof range) && range.State == MEM_COMMIT);
#endif
        (void)*static_cast<const volatile char *>(address);
    }
}

SCENARIO(a_game_can_read_4_kib_past_each_block) {
    // The heap may have blocks already when the game gets it.
    size_t older = one_of({0, 40});
    Heap heap = Heap::make();
    Random random(older);
    Blocks blocks;
    auto add = [&] {
        // Round sizes end where a page or a mapping does.
        size_t size = random.below(2) ? size_t(16) << random.below(20) : random.size(16);
        blocks.push_back(
            vth_alloc_aligned(heap.handle, size, size_t(16) << random.below(2) * random.below(18)));
        CHECK(blocks.back());
    };
    while (blocks.size() < older) add();
    CHECK(vth_as_dl(heap.handle, VTH_DL_GAME));
    while (blocks.size() < 300) add(), check_readable_past(heap, blocks.back());
    for (size_t size : {16 * KiB, 64 * KiB, MiB, 4 * MiB, 64 * MiB, 128 * MiB, 2 * MiB}) {
        CHECK(blocks.back() = vth_realloc(heap.handle, blocks.back(), size));
        check_readable_past(heap, blocks.back());
    }
    // Neither a neighbour's going nor a trim takes the bytes away.
    while (!blocks.empty()) {
        for (void *block : blocks) check_readable_past(heap, block);
        for (int count = 0; count < 50; count++) {
            std::swap(blocks[random.below(blocks.size())], blocks.back());
            vth_free(heap.handle, blocks.back());
            blocks.pop_back();
        }
        vth_trim(heap.handle);
    }
    heap.destroy();
}

SCENARIO(writes_after_free_lose_little_memory) {
    Reports::listen();
    Heap heap = Heap::in_region(64 * MiB);
    for (int round = 0; round < 20000; round++) {
        void *blocks[40];
        for (void *&block : blocks) block = heap.touched(256);
        for (void *block : blocks) vth_free(heap.handle, block);
        *static_cast<void *volatile *>(blocks[39]) = nullptr;
    }
    CHECK(Reports::count > 0 && heap.live_blocks() == 0);
}

SCENARIO(a_block_that_has_just_grown_stays_for_one_more_byte) {
    Heap heap = Heap::make();
    void *grown = vth_realloc(heap.handle, heap.touched(1024), 1025);
    CHECK(vth_realloc(heap.handle, grown, 1026) == grown);
}
