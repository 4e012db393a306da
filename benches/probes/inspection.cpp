// What the profiler, its guard pages and an observer add to a heap's calls, and what the questions about it take.
#include "probe.hpp"

namespace {

Allocator* profiled(size_t bytes_per_sample, size_t guarded_blocks) {
    vth_allocator* heap = make_heap();
    vth_profile_options options = {sizeof options, bytes_per_sample, guarded_blocks};
    require(vth_profile_start_with(heap, &options) == VTH_OK, "no profile");
    return dl(heap);
}

Allocator* observed() {
    vth_allocator* heap = make_heap();
    vth_block_callback nothing = [](void*, size_t, void*) {};
    require(vth_observe(heap, nothing, nothing, nullptr) == VTH_OK, "no observer");
    return dl(heap);
}

// Fills the heap and empties it again. It is growing whenever it allocates, so the profiler keeps its full rate.
Timing waves(Allocator* heap) {
    return [=] {
        Sizes sizes(small_blocks.least, small_blocks.most);
        std::vector<void*> blocks(200'000);
        Random random{17};
        constexpr int count = 5;
        return nanoseconds([&] {
            for (int wave = 0; wave < count; ++wave) {
                for (void*& block : blocks) block = stamp(heap->allocate(sizes.draw(random)));
                for (void* block : blocks) heap->deallocate(block);
            }
        }) / count / blocks.size();
    };
}

}  // namespace

int main(int argc, char** argv) {
    Table table(argc, argv);
    Allocator* plain = dl(make_heap());
    std::pair<std::string, Allocator*> subjects[] = {{"profiled", profiled(0, 0)},
                                                     {"profiled at a fixed 128 KiB", profiled(128 << 10, 0)},
                                                     {"profiled with 64 guard pages", profiled(0, 64)},
                                                     {"observed", observed()}};
    for (auto [name, heap] : subjects) {
        for (Load load : {temporaries, small_blocks, large_blocks})
            table.row(name + ", " + load.name, churn(load, heap), "heap", churn(load, plain));
        table.row(name + ", waves", waves(heap), "heap", waves(plain));
    }

    vth_allocator* full = make_heap();
    constexpr size_t blocks = 1'000'000;
    Sizes sizes(16, 256);
    Random random{17};
    for (size_t count = 0; count < blocks; ++count) vth_alloc(full, sizes.draw(random));
    auto ask = [&](std::string name, auto call) {
        Timing timing = [=] { return nanoseconds([=] { require(call() == VTH_OK, "no answer"); }); };
        table.row(name + ", a million blocks", timing, "free + allocate, small", churn(small_blocks, plain));
    };
    ask("vth_get_usage", [=] {
        vth_usage usage = VTH_USAGE_INIT;
        return vth_get_usage(full, &usage);
    });
    ask("vth_walk", [=] { return vth_walk(full, [](void*, size_t, void*) { return true; }, nullptr); });
}
