// Ordinary programs on which a careless heap makes a call cost many times its usual. Each prints one figure,
// from threads' processor time. run.py has the meaning and the limit of each.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <vtheap.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <deque>
#include <semaphore>

#include "../yardstick/harness.hpp"

constexpr size_t KiB = 1024, MiB = 1024 * KiB;

// Sleeping threads are still there, so the process ends without destructors.
static void finish(double figure) {
    std::printf("%f\n", figure);
    std::fflush(stdout);
    std::_Exit(0);
}

static double cpu_seconds(const std::function<void()>& work) {
    timespec from, to;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &from);
    work();
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &to);
    return (to.tv_sec - from.tv_sec) + (to.tv_nsec - from.tv_nsec) * 1e-9;
}

// A thread that sleeps between the jobs that it is given, and never ends.
class Worker {
    std::function<void()> job;
    std::counting_semaphore<> asked{0}, done{0};

public:
    Worker() {
        std::thread([this] {
            for (;;) asked.acquire(), job(), done.release();
        }).detach();
    }
    void run(std::function<void()> next) { job = next, asked.release(), done.acquire(); }

    // The best of three times for a million allocations and frees.
    double time_temporaries(Allocator* heap) {
        Sizes sizes(16, 1024);
        auto temporaries = [&] {
            Random random{1};
            for (int i = 0; i < 1'000'000; ++i) heap->deallocate(heap->allocate(sizes.draw(random)));
        };
        double seconds;
        run([&] { seconds = std::min({cpu_seconds(temporaries), cpu_seconds(temporaries), cpu_seconds(temporaries)}); });
        return seconds;
    }
};

WORKLOAD(idle_threads_in_region) {
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.region_size = 256 * MiB;
    options.region = mmap(nullptr, options.region_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Allocator* heap = new_heap(&options);
    Sizes sizes(16, 8192);
    Random random{2};
    Worker first, last, idle[32];
    double alone = first.time_temporaries(heap);
    for (Worker& worker : idle)
        worker.run([&] {
            for (int i = 0; i < 200; ++i) heap->deallocate(heap->allocate(sizes.draw(random)));
        });
    finish(last.time_temporaries(heap) / alone);
}

// The slowest of 25 threads, from the oldest on.
WORKLOAD(ten_thousand_threads) {
    Allocator* heap = new_heap();
    std::deque<Worker> workers(1);
    double alone = workers[0].time_temporaries(heap), slowest = 0;
    while (workers.size() < 10'000) workers.emplace_back().run([&] { heap->deallocate(heap->allocate(64)); });
    for (size_t age = 0; age < workers.size(); age += 400)
        slowest = std::max(slowest, workers[age].time_temporaries(heap));
    finish(slowest / alone);
}

// A cache that evicts when it gets null, after its sizes have shifted.
WORKLOAD(running_at_capacity) {
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.capacity = 256 * MiB;
    Allocator* heap = new_heap(&options);
    Sizes sizes(16, 4096);
    Random random{3};
    Slots entries;
    auto evict = [&] {
        std::swap(entries[random.below(entries.size())], entries.back());
        heap->deallocate(entries.back());
        entries.pop_back();
    };
    auto try_insert = [&](size_t size) {
        void* entry = heap->allocate(size);
        if (entry) entries.push_back(entry);
        return entry != nullptr;
    };
    auto insert = [&] {
        for (size_t size = sizes.draw(random); !try_insert(size);) evict();
    };
    constexpr size_t mean_size = 850;
    while (entries.size() < options.capacity / 2 / mean_size) insert();
    double half_full = cpu_seconds([&] {
        for (int i = 0; i < 50'000; ++i) evict(), insert();
    });
    while (try_insert(sizes.draw(random))) {}
    for (size_t left = entries.size() / 2; left--;) evict();
    while (try_insert(8192)) {}
    double full = cpu_seconds([&] {
        for (int i = 0; i < 50'000; ++i) insert();
    });
    finish(full / half_full);
}

// Making and destroying an empty heap must not cost another heap its warm memory.
WORKLOAD(unrelated_destroy) {
    Allocator* heap = new_heap();
    Slots blocks(64);
    auto frames = [&](bool with_temporary) {
        return cpu_seconds([&] {
            for (int frame = 0; frame < 50; ++frame) {
                for (auto& block : blocks) touch(block = heap->allocate(MiB), 0, MiB);
                for (auto block : blocks) heap->deallocate(block);
                if (with_temporary) delete new_heap();
            }
        });
    };
    frames(false);
    double plain = frames(false);
    finish(frames(true) / plain);
}

// Many buffers grow in turn, by a fixed step.
WORKLOAD(many_growing) {
    auto grow = [](auto resize) {
        constexpr size_t step = 8 * KiB;
        Slots buffers(128);
        return cpu_seconds([&] {
            for (size_t size = step; size <= 4 * MiB; size += step)
                for (auto& buffer : buffers) {
                    buffer = resize(buffer, size);
                    std::memset(static_cast<char*>(buffer) + size - step, 1, step);
                }
        });
    };
    Allocator* heap = new_heap();
    double glibc = grow([](void* buffer, size_t size) { return std::realloc(buffer, size); });
    finish(grow([&](void* buffer, size_t size) { return heap->reallocate(buffer, size); }) / glibc);
}

// A small call must not pay for purging what was freed long before. Small pages take longest to purge.
WORKLOAD(purge_pause) {
    constexpr size_t size = 3072 * MiB;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    Allocator* heap = new_heap();
    void* block = stamp(heap->allocate(size));
    touch(block, 0, size);
    release(heap, block);
    double longest = 0;
    for (int i = 0; i < 50; ++i) {
        usleep(100'000);
        longest = std::max(longest, cpu_seconds([&] { heap->deallocate(heap->allocate(16)); }));
    }
    finish(longest * 1e3);
}
