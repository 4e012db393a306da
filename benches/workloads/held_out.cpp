// Workloads that show how the heap does on programs that it was not tuned to. Run them only once a change is
// finished: a set that has guided a change belongs in tuning.cpp, and needs a successor here.
#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <queue>
#include <utility>

#include "../yardstick/replay.hpp"

// In the manner of the SmartHeap benchmarks: runs of one size, of which some die newest first, some oldest
// first, and the rest much later.
WORKLOAD(mixed_orders) {
    constexpr size_t total = 10'000'000;
    Sizes sizes(8, 1000);
    Slots run;
    std::deque<void*> lasting;
    measure(total, [&] {
        Allocator* heap = new_heap();
        Random random{41};
        for (size_t done = 0; done < total; done += run.size()) {
            size_t size = sizes.draw(random);
            run.resize(10 + random.below(20'000 / (size + 20)));
            for (auto& slot : run) slot = stamp(heap->allocate(size));
            size_t kept = run.size() / 10, half = run.size() / 2;
            for (size_t i = run.size(); i > half; --i) release(heap, run[i - 1]);
            for (size_t i = kept; i < half; ++i) release(heap, run[i]);
            lasting.insert(lasting.end(), run.begin(), run.begin() + kept);
            for (; lasting.size() > 60'000; lasting.pop_front()) release(heap, lasting.front());
        }
    });
}

// A simulation's events: most last for a few ticks, and a few for very many.
WORKLOAD(timed_events) {
    struct Event { uintptr_t stamp; Event* next; void* payload; };
    constexpr size_t ticks = 150'000, births = 32, kinds[] = {24, 24, 40, 40, 72, 104, 200, 520};
    Sizes lifetimes(1, 16'000), payloads(32, 6'000);
    std::vector<Event*> wheel(16'384);
    measure(ticks * births, [&] {
        Allocator* heap = new_heap();
        Random random{42};
        for (size_t tick = 0; tick < ticks; ++tick) {
            for (Event*& due = wheel[tick % wheel.size()]; due;) {
                Event* event = std::exchange(due, due->next);
                if (event->payload) release(heap, event->payload);
                release(heap, event);
            }
            for (size_t birth = 0; birth < births; ++birth) {
                auto event = static_cast<Event*>(stamp(heap->allocate(kinds[random.below(8)])));
                event->payload = random.below(8) ? nullptr : stamp(heap->allocate(payloads.draw(random)));
                event->next = std::exchange(wheel[(tick + lifetimes.draw(random)) % wheel.size()], event);
            }
        }
    });
}

// A functional language's map: an update copies a path, and old versions die as their counts reach zero.
WORKLOAD(persistent_map) {
    struct Node { uintptr_t stamp; size_t references; Node* children[4]; };
    struct Map {
        Allocator* heap = new_heap();

        Node* updated(const Node* old, uint32_t key, int depth) {
            auto node = static_cast<Node*>(stamp(heap->allocate(sizeof(Node))));
            node->references = 1;
            for (uint32_t side = 0; side < 4; ++side) {
                Node* child = old ? old->children[side] : nullptr;
                if (depth && side == key % 4) child = updated(child, key / 4, depth - 1);
                else if (child) ++child->references;
                node->children[side] = child;
            }
            return node;
        }
        void drop(Node* node) {
            if (!node || --node->references) return;
            for (Node* child : node->children) drop(child);
            release(heap, node);
        }
    };
    constexpr size_t updates = 600'000;
    std::vector<Node*> checkpoints(64);
    measure(updates, [&] {
        Map map;
        Random random{43};
        Node* root = nullptr;
        for (size_t update = 0; update < updates; ++update) {
            Node* old = std::exchange(root, map.updated(root, random.below(1 << 14), 7));
            if (update % 200 == 0) std::swap(old, checkpoints[random.below(checkpoints.size())]);
            map.drop(old);
        }
    });
}

// Three stages on threads of their own. The middle one frees each message and makes a longer one.
WORKLOAD(pipeline) {
    class Queue {
        std::mutex lock;
        std::condition_variable changed;
        std::queue<Slots> batches;

    public:
        void push(Slots batch) {
            std::unique_lock held(lock);
            changed.wait(held, [&] { return batches.size() < 16; });
            batches.push(std::move(batch));
            changed.notify_one();
        }
        Slots pop() {
            std::unique_lock held(lock);
            changed.wait(held, [&] { return !batches.empty(); });
            Slots batch = std::move(batches.front());
            batches.pop();
            changed.notify_one();
            return batch;
        }
    } read, decoded;
    constexpr size_t batches = 2'500, batch_size = 1'000;
    Sizes packed(24, 400), unpacked(48, 1'500);
    measure(batches * batch_size, [&] {
        Allocator* heap = new_heap();
        in_threads(3, [&](int stage) {
            Random random{uint64_t(44 + stage)};
            for (size_t i = 0; i < batches; ++i) {
                Slots batch = stage == 0 ? Slots(batch_size) : (stage == 1 ? read : decoded).pop();
                for (auto& slot : batch) {
                    void* made = stage == 2 ? nullptr : stamp(heap->allocate((stage ? unpacked : packed).draw(random)));
                    if (void* used = std::exchange(slot, made)) release(heap, used);
                }
                if (stage < 2) (stage == 0 ? read : decoded).push(std::move(batch));
            }
        });
    });
}

WORKLOAD(trace_cmake) { replay("cmake"); }
WORKLOAD(trace_vim) { replay("vim"); }
