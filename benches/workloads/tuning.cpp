// Workloads from outside the yardstick, by which a change to the heap may be judged as often as one likes.
#include <algorithm>
#include <mutex>
#include <utility>

#include "../yardstick/replay.hpp"

// Waves of objects, of which one in fifty lives on for eight waves. So every span is pinned by a few survivors,
// and each wave is served from the holes between them.
WORKLOAD(sparse_refill) {
    constexpr size_t waves = 24, count = 250'000, kinds[] = {32, 48, 64, 96};
    Slots wave(count);
    std::vector<Slots> survivors(8);
    measure(waves * count, [&] {
        Allocator* heap = new_heap();
        Random random{31};
        for (size_t round = 0; round < waves; ++round) {
            for (auto& slot : wave) slot = stamp(heap->allocate(kinds[random.below(4)]));
            Slots& kept = survivors[round % survivors.size()];
            for (void* block : kept) release(heap, block);
            kept.clear();
            for (void* block : wave) random.below(50) ? release(heap, block) : kept.push_back(block);
        }
    });
}

// A parser builds documents of nodes, keys and growing child arrays, and a cache keeps some of them.
WORKLOAD(documents) {
    struct Node { uintptr_t stamp; void* key; Node** children; uint32_t count; };
    struct Parser {
        Allocator* heap = new_heap();
        Random random{32};
        Sizes keys{8, 160};
        size_t nodes = 0;

        Node* parse(int depth) {
            auto node = static_cast<Node*>(stamp(heap->allocate(sizeof(Node))));
            node->key = stamp(heap->allocate(keys.draw(random)));
            node->children = nullptr;
            node->count = depth && random.below(5) < 2 ? random.below(20) : 0;
            for (uint32_t i = 0, room = 0; i < node->count; ++i) {
                if (i == room) {
                    size_t bytes = (room = std::max(2u, 2 * room)) * sizeof(Node*);
                    node->children = static_cast<Node**>(i ? heap->reallocate(node->children, bytes) : heap->allocate(bytes));
                }
                node->children[i] = parse(depth - 1);
            }
            ++nodes;
            return node;
        }
        void drop(Node* node) {
            for (uint32_t i = 0; i < node->count; ++i) drop(node->children[i]);
            if (node->children) heap->deallocate(node->children);
            release(heap, node->key);
            release(heap, node);
        }
    };
    constexpr size_t total = 3'000'000;
    std::vector<Node*> cache(200);
    measure(total, [&] {
        for (Parser parser; parser.nodes < total;) {
            Node* document = parser.parse(4);
            if (parser.random.below(4) == 0) std::swap(document, cache[parser.random.below(cache.size())]);
            if (document) parser.drop(document);
        }
    });
}

// In the manner of cfrac: arithmetic on big numbers, where each result is a new small block that soon dies.
WORKLOAD(big_numbers) {
    struct Number { uintptr_t stamp; uint32_t length, digits[1]; };
    constexpr size_t steps = 5'000'000;
    measure(steps, [] {
        Allocator* heap = new_heap();
        Random random{33};
        auto make = [&](uint32_t length, uint32_t digit) {
            auto number = static_cast<Number*>(stamp(heap->allocate(sizeof(Number) + 4 * length)));
            number->length = length, number->digits[0] = digit;
            return number;
        };
        std::vector<Number*> registers(12), relations(20'000);
        for (auto& number : registers) number = make(4, 1);
        for (size_t step = 0; step < steps; ++step) {
            Number *&left = registers[step % registers.size()], *right = registers[random.below(registers.size())];
            Number* product = make(left->length + right->length, left->digits[0] * right->digits[0] + 1);
            Number* quotient = make(product->length / 2, product->digits[0] / 7);
            Number* dead = std::exchange(left, make(2 + random.below(10), quotient->digits[0]));
            if (step % 64 == 0) std::swap(dead, relations[random.below(relations.size())]);
            release(heap, product), release(heap, quotient);
            if (dead) release(heap, dead);
        }
    });
}

// A server's workers: each request has headers and a growing reply, and some replace an entry in a shared cache.
WORKLOAD(requests) {
    constexpr size_t workers = 4, requests = 100'000;
    Sizes headers(16, 256), replies(512, 64 << 10), entries(64, 8192);
    Slots cache(5'000);
    std::mutex cache_lock;
    measure(workers * requests, [&] {
        Allocator* heap = new_heap();
        in_threads(workers, [&](int worker) {
            Random random{uint64_t(34 + worker)};
            Slots fields;
            for (size_t request = 0; request < requests; ++request) {
                fields.resize(8 + random.below(24));
                for (auto& field : fields) field = stamp(heap->allocate(headers.draw(random)));
                void* reply = stamp(heap->allocate(256));
                for (size_t size = 256, wanted = replies.draw(random); size < wanted; size *= 4)
                    touch(reply = stamp(heap->reallocate(reply, 4 * size)), size, 4 * size);
                if (random.below(4) == 0) {
                    fields.push_back(stamp(heap->allocate(entries.draw(random))));
                    std::lock_guard held(cache_lock);
                    std::swap(fields.back(), cache[random.below(cache.size())]);
                }
                release(heap, reply);
                for (void* field : fields)
                    if (field) release(heap, field);
            }
        });
    });
}

WORKLOAD(trace_jq) { replay("jq"); }
WORKLOAD(trace_gawk) { replay("gawk"); }
