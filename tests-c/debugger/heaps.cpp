// Brings heaps into each state that has counters of its own. At each, a debugger stops in `inspect`, and then
// the program prints what the debugger should have shown.
#include <atomic>
#include <string>
#include <vector>
#include <vtheap.hpp>

#include "testing.h"

extern "C" __attribute__((noinline)) void inspect(vth_allocator *allocator) { asm volatile("" ::"r"(allocator)); }

static void show(vth::ref heap, const std::string &title) {
    inspect(heap.get());
    vth_stats stats = heap.stats();
    printf("expected: %s = {live_blocks = %zu, live_bytes = %zu, capacity = %zu}\n", title.c_str(),
           stats.live_blocks, stats.live_bytes, stats.capacity);
    fflush(stdout);
}

static vth::heap scene("scène");
static std::vector<void *> blocks;
static std::atomic<int> stage;

static void allocate(void *) {
    for (size_t index = 0; index < 20000; index++) blocks.push_back(scene.allocate(16 + index % 7 * 100));
    for (size_t size : {5000, 100000, 3000000}) blocks.push_back(scene.allocate(size));
}

static void free_every(size_t step) {
    for (size_t index = 0; index < blocks.size(); index += step) scene.deallocate(std::exchange(blocks[index], nullptr));
}

static void free_and_sleep(void *) {
    free_every(5);
    stage = 1;
    while (stage != 2) sleep_ms(1);
}

int main() {
    const std::string title = "heap \"scène\"";
    show(scene, title);
    allocate(nullptr);
    free_every(3);
    show(scene, title);

    thread_join(thread_start(allocate, nullptr));
    test_thread sleeper = thread_start(free_and_sleep, nullptr);
    while (stage != 1) sleep_ms(1);
    free_every(2);
    show(scene, title);
    stage = 2;
    thread_join(sleeper);
    free_every(1);
    show(scene, title);

    const std::string longest(64, 'n');
    vth::heap capped(longest.c_str(), 1 << 24);
    void *block = capped.allocate(100);
    show(capped, "heap \"" + longest + "\"");
    capped.deallocate(block);
    show(vth::heap(), "heap");
    inspect(vth::arena(scene).get());
}
