// A stand-in for a game: it has an allocator of its own and does not link vtheap. While its threads work,
// it loads a plugin that swaps the Rust heap in and later out.
//
// Usage: host PLUGIN
#include <new>
#include <vector>

#include "host.hpp"
#include "host_heap.hpp"

static HostHeap host_heap;

// A game searches its own heaps, and gives any other address to its default one.
static vth::DLAllocator *find_heap(void *) { return &host_heap; }

static Host host{&host_heap, find_heap};

// A container keeps the allocator that was current when it was made.
template <class T> struct Proxy {
    using value_type = T;
    vth::DLAllocator *allocator = host.allocator;

    Proxy() = default;
    template <class U> Proxy(Proxy<U> other) : allocator(other.allocator) {}
    T *allocate(size_t count) { return static_cast<T *>(allocator->allocate_aligned(count * sizeof(T), alignof(T))); }
    void deallocate(T *block, size_t) { allocator->deallocate(block); }
    bool operator==(Proxy other) const { return allocator == other.allocator; }
    bool operator!=(Proxy other) const { return allocator != other.allocator; }
};

using Numbers = std::vector<int, Proxy<int>>;

// An object does not know its allocator: it is deleted by address.
struct Enemy {
    Numbers path;

    explicit Enemy(int seed) {
        for (int step = 0; step < 40; ++step) path.push_back(seed + step);
    }
    ~Enemy() { CHECK(path.back() == path.front() + 39); }

    static void *operator new(size_t size) { return host.allocator.load()->allocate(size); }
    static void operator delete(void *address) { host.lookup.load()(address)->deallocate(address); }
};

// A plain buffer is resized and freed through whichever allocator is current by then.
static int *new_message() { return new (host.allocator.load()->allocate(sizeof(int))) int(42); }

static void consume(int *message) {
    if (!message) return;
    message = static_cast<int *>(host.allocator.load()->reallocate(message, 400));
    CHECK(*message == 42 && host.allocator.load()->msize(message) >= 400);
    host.allocator.load()->deallocate(message);
}

// Threads replace each other's enemies and messages, lap after lap.
constexpr int slots = 100, workers = 3;
static std::atomic<Enemy *> enemies[slots];
static std::atomic<int *> messages[slots];
static std::atomic<int> laps[workers];
static std::atomic<bool> stopping;

static void work(void *laps_done) {
    for (; !stopping; ++*static_cast<std::atomic<int> *>(laps_done)) {
        for (int slot = 0; slot < slots; ++slot) {
            delete enemies[slot].exchange(new Enemy(slot));
            consume(messages[slot].exchange(new_message()));
        }
    }
}

// Returns once every block that the threads had before has been replaced.
static void play() {
    for (int round = 0; round < 2; ++round)
        for (auto &done : laps)
            for (int goal = done + 5; done < goal;) sleep_ms(1);
}

template <class Function> static Function *exported(void *plugin, const char *name) {
    return reinterpret_cast<Function *>(plugin_function(plugin, name));
}

static void run_with_plugin(const char *path) {
    std::vector<Numbers> old_containers(50, Numbers(10, 7));
    const size_t old_blocks = host_heap.get_heap_allocation_count();
    test_thread threads[workers];
    for (int worker = 0; worker < workers; ++worker) threads[worker] = thread_start(work, &laps[worker]);
    play();

    void *plugin = plugin_open(path);
    auto *rust_blocks = exported<size_t()>(plugin, "plugin_live_blocks");
    CHECK(exported<bool(Host *)>(plugin, "plugin_install")(&host));
    play();
    printf("swapped in: %zu blocks on the Rust heap\n", rust_blocks());
    CHECK(rust_blocks() >= slots && host_heap.get_heap_allocation_count() == old_blocks);
    for (Numbers &numbers : old_containers) numbers.resize(100, 7);

    exported<void()>(plugin, "plugin_retire")();
    play();
    printf("retired: %zu blocks on the Rust heap\n", rust_blocks());
    CHECK(rust_blocks() == 0);

    // The takeover can go once no thread is inside it, and no container holds its address.
    stopping = true;
    for (test_thread thread : threads) thread_join(thread);
    for (auto &enemy : enemies) delete enemy.exchange(nullptr);
    CHECK(exported<bool()>(plugin, "plugin_remove")());
    plugin_close(plugin);

    // These were allocated through the retired takeover, so they are the host's own.
    for (auto &message : messages) consume(message.exchange(nullptr));
    for (Numbers &numbers : old_containers) CHECK(numbers == Numbers(100, 7));
}

int main(int argc, char **argv) {
    if (argc != 2) return fputs("usage: host PLUGIN\n", stderr), 2;
    run_with_plugin(argv[1]);
    printf("unloaded: %zu blocks on the host's heap\n", host_heap.get_heap_allocation_count());
    return host_heap.get_heap_allocation_count() != 0;
}
