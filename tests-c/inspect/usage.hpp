// The peak, the table by size, the walk and the list of allocators.

#include <algorithm>

static void usage_adds_up() {
    vth::heap heap;
    std::vector<char *> blocks;
    for (int count = 0; count < 9000; ++count) blocks.push_back(game::load_level(heap, count % 1000 ? 48 : MiB));
    auto free_some = [&] {
        for (std::size_t index = 1; index < 3000; index += 2) heap.deallocate(blocks[index]);
    };
    thread_join(spawn(free_some));
    for (std::size_t index = 3001; index < 9000; index += 2) heap.deallocate(blocks[index]);

    std::vector<vth_size_class> rows = vth::size_classes(heap);
    vth_usage usage = heap.usage();
    vth_size_class small = rows[2], large = rows.back();
    CHECK(small.block_size == 48 && small.live_blocks == 4491 && small.live_bytes == 4491 * 48);
    CHECK(small.committed_bytes >= 8991 * 48 && small.committed_bytes < 8991 * 48 + MiB / 8);
    CHECK(large.block_size == 0 && large.live_blocks == 9 && large.committed_bytes == 9 * MiB);
    CHECK(usage.live_bytes == heap.stats().live_bytes && usage.live_blocks == 4500);
    CHECK(usage.committed_bytes == small.committed_bytes + large.committed_bytes);

    for (std::size_t index = 0; index < 9000; index += 2) heap.deallocate(blocks[index]);
    CHECK(heap.usage().retained_bytes > 0);
    heap.trim();
    CHECK(heap.usage().committed_bytes == 0 && heap.usage().retained_bytes == 0);

    std::size_t count = 0;
    CHECK(vth_get_size_classes(heap.get(), nullptr, 1, &count) == VTH_NULL_OUTPUT);
    CHECK(vth_get_usage(vth::arena(heap).get(), &usage) == VTH_WRONG_KIND);
}

// Nothing asks while the heap is at its peak.
static void peak_is_close() {
    for (std::size_t size : {64, 3000, 100'000, 1 << 20}) {
        for (std::size_t total : {MiB, 40 * MiB}) {
            vth::heap heap;
            std::vector<char *> blocks;
            std::size_t live = 0, peak = 0;
            auto fill = [&](std::size_t each, std::size_t up_to) {
                while (live < up_to) live += heap.usable_size(blocks.emplace_back(game::load_level(heap, each)));
                peak = std::max(peak, live);
            };
            auto drop = [&](std::size_t stride) {
                for (std::size_t index = 0; index < blocks.size(); index += stride)
                    live -= heap.usable_size(blocks[index]), heap.deallocate(std::exchange(blocks[index], nullptr));
            };
            // The holes that it leaves count for nothing, and then for what fills them again.
            fill(size, total), drop(2), fill(2 * size, total), fill(size, total / 2 * 3), drop(1);
            std::size_t found = heap.usage().peak_live_bytes;
            CHECK(found <= peak && found + MiB + 2 * size >= peak && found >= peak / 2);
            CHECK(heap.reset_peak() == VTH_OK && heap.usage().peak_live_bytes == 0);
        }
    }
}

static void walk_finds_the_live_blocks() {
    vth::heap heap, other;
    Random random{4};
    std::vector<std::pair<void *, std::size_t>> live, found;
    std::vector<char *> doomed;
    for (int count = 0; count < 20'000; ++count) {
        char *block = game::load_level(heap, 1 + random.below(count % 200 ? 300 : 600'000));
        random.below(2) ? doomed.push_back(block) : (void)live.emplace_back(block, heap.usable_size(block));
    }
    auto free_some = [&] {
        for (int count = 0; count < 3000; ++count) heap.deallocate(doomed.back()), doomed.pop_back();
    };
    thread_join(spawn(free_some));
    for (char *block : doomed) heap.deallocate(block);
    char *foreign = game::load_level(other, 16);

    int visits = 0;
    CHECK(vth::walk(heap, [&](void *, std::size_t) { return ++visits < 3; }) == VTH_OK && visits == 3);
    CHECK(vth::walk(heap, [&](void *block, std::size_t size) {
              found.emplace_back(block, size);
              heap.deallocate(block);
          }) == VTH_OK);
    std::sort(live.begin(), live.end()), std::sort(found.begin(), found.end());
    CHECK(found == live && heap.destroy() == VTH_OK);
    CHECK(vth_walk(other.get(), nullptr, nullptr) == VTH_NULL_OUTPUT);
    other.deallocate(foreign);
}

static void allocators_are_listed() {
    { vth::heap gone("gone"); }
    vth::heap audio("audio\n"), video("video");
    vth::arena arena(video);
    vth::pair pair(audio, video);
    char *block = game::load_level(audio, 64);
    std::vector<vth_allocator_info> rows = vth::allocators();
    CHECK(rows.size() == 4 && rows[0].allocator == audio.get() && rows[2].allocator == arena.get());
    CHECK(!std::strcmp(rows[0].description, "heap \"audio\n\"") && rows[0].live_blocks == 1 && rows[0].live_bytes == 64);
    CHECK(!std::strncmp(rows[2].description, "arena ", 6) && !std::strncmp(rows[3].description, "pair ", 5));
    CHECK(vth::print_usage([](const char *line) { puts(line); }) == VTH_OK && vth::print_usage() == VTH_OK);
    audio.deallocate(block);
}
