// The rules that every allocator keeps, as they read for the C runtime's calls. Each check has one module make a
// block and another, or the same, resize and free it.
#pragma once

#include <initializer_list>
#include <utility>

#include "../cpp/support.hpp"
#include "calls.hpp"

constexpr size_t SIZES[] = {1, 15, 16, 17, 129, 1000, 4096, 20'000, 65'537, 262'144, 3 << 20};

inline bool is_filled(const void *block, size_t size, int byte) {
    const unsigned char *bytes = static_cast<const unsigned char *>(block);
    return size == 0 || (bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

class Rules {
public:
    Rules(vth_allocator *heap, const Calls &maker, const Calls &taker) : heap(heap), maker(maker), taker(taker) {}

    // The counters must end as they began, with no report.
    void check() {
        Reports reports;
        size_t before = live_blocks(heap);
        for (auto rule : {&Rules::blocks, &Rules::alignments, &Rules::empty_blocks, &Rules::resizing,
                          &Rules::zeroing, &Rules::failures, &Rules::operators, &Rules::this_systems_calls}) {
            (this->*rule)();
            CHECK(live_blocks(heap) == before);
        }
    }

    void check_misuse() {
        Reports reports;
        size_t before = live_blocks(heap);
        for (size_t size : {100, 1 << 22}) {
            char *block = ours(maker.allocate(size));
            taker.release(block + 16);
            CHECK(reports.saw(VTH_REPORT_INTERIOR_POINTER, "interior") && live_blocks(heap) == before + 1);
            taker.release(block), taker.release(block);
            CHECK(reports.saw(VTH_REPORT_DOUBLE_FREE, "double free"));
            CHECK(!taker.resize(block, 200) && reports.saw(VTH_REPORT_DOUBLE_FREE, "double free"));
        }
    }

private:
    vth_allocator *heap;
    const Calls &maker, &taker;

    char *ours(void *block, size_t alignment = 16) {
        CHECK(block && vth_allocator_of(block) == heap && is_aligned(block, alignment));
        return static_cast<char *>(block);
    }

    void check_size(void *block, size_t size) {
#ifdef _WIN32
        CHECK(taker.size_of(block) == size);
#else
        CHECK(taker.size_of(block) >= size);
#endif
    }

    void blocks() {
        for (size_t size : SIZES) {
            size_t before = live_blocks(heap);
            char *block = ours(maker.allocate(size));
            memset(block, 0xFF, taker.size_of(block));
            check_size(block, size);
            CHECK(live_blocks(heap) == before + 1);
            *taker.error() = 77;
            taker.release(block), taker.release(nullptr);
            CHECK(*taker.error() == 77);
        }
    }

    void alignments() {
        for (size_t alignment = 8; alignment <= 16 << 20; alignment *= 2) {
            char *block = ours(maker.allocate_aligned(100, alignment), alignment);
            memset(block, 0xFF, 100);
            taker.release_aligned(block);
        }
    }

    void empty_blocks() {
        char *empty[] = {ours(maker.allocate(0)), ours(maker.resize(nullptr, 0)), ours(maker.allocate_zeroed(0, 5))};
        CHECK(empty[0] != empty[1] && empty[1] != empty[2] && empty[0] != empty[2]);
        for (char *block : empty) CHECK(!taker.resize(block, 0));
    }

    void resizing() {
        for (size_t from : SIZES) {
            for (size_t to : SIZES) {
                char *block = ours(taker.resize(memset(maker.resize(nullptr, from), 7, from), to));
                CHECK(is_filled(block, from < to ? from : to, 7));
                check_size(block, to);
                maker.release(block);
            }
        }
    }

    void zeroing() {
        for (size_t size : SIZES) {
            maker.release(memset(maker.allocate(size), 7, size));
            char *block = ours(maker.allocate_zeroed(1, size));
            CHECK(is_filled(block, size, 0));
            taker.release(block);
        }
    }

    static bool ran_out(const Calls &module, void *result) { return !result && std::exchange(*module.error(), 0) == ENOMEM; }

    void failures() {
        char *block = ours(memset(maker.allocate(100), 7, 100));
        for (size_t size : {SIZE_MAX, SIZE_MAX - 4096, size_t(1) << 60}) {
            *maker.error() = *taker.error() = 0;
            CHECK(ran_out(maker, maker.allocate(size)));
            CHECK(ran_out(maker, maker.allocate_zeroed(size, 32)));
            CHECK(ran_out(maker, maker.allocate_aligned(size, 8192)));
            CHECK(ran_out(maker, maker.resize(block, size)));
            CHECK(!taker.resize(block, size));
        }
        CHECK(is_filled(block, 100, 7));
        taker.release(block);
    }

    void operators() {
        for (int form = 0; form < OPERATOR_FORMS; form++) {
            for (size_t size : {0, 100, 100'000})
                taker.destroy(form, memset(ours(maker.make(form, size), form % 2 ? size_t(WIDE) : 16), 7, size), size);
            taker.destroy(form, nullptr, 0);
        }
    }

#ifdef _WIN32
    void this_systems_calls() {
        char *block = ours(memset(maker.allocate(1000), 7, 1000));
        CHECK(!taker.expand(block, 1 << 20) && taker.size_of(block) == 1000);
        if (!getenv("VTHEAP_DEBUG")) {
            CHECK(taker.expand(block, 10) == block && taker.size_of(block) == 10);
            CHECK(taker.expand(block, 1000) == block && taker.size_of(block) == 1000 && is_filled(block, 10, 7));
        }
        taker.release(block);

        for (size_t alignment : {16, 64, 4096}) {
            for (size_t offset : {0, 4, 24}) {
                block = ours(maker.resize_aligned(nullptr, 100, alignment, offset), 1);
                block = ours(maker.resize_aligned(memset(block, 7, 100), 5000, alignment, offset), 1);
                CHECK(is_aligned(block + offset, alignment) && is_filled(block, 100, 7));
                // Another module's runtime may move the block to its own heap.
                block = static_cast<char *>(taker.resize_aligned(block, 50'000, alignment, offset));
                CHECK(block && is_aligned(block + offset, alignment) && is_filled(block, 100, 7));
                maker.release_aligned(block);
            }
        }
    }
#else
    void this_systems_calls() {
        for (size_t alignment : {0, 24}) CHECK(!maker.allocate_aligned(100, alignment) && *maker.error() == EINVAL);

        // The C library resizes the caller's block.
        char text[5000] = "", *line = ours(maker.allocate(8));
        FILE *file = fmemopen(memset(text, 'x', sizeof text), sizeof text, "r");
        size_t room = 8;
        CHECK(getline(&line, &room, file) == sizeof text && is_filled(ours(line), sizeof text, 'x'));
        fclose(file), taker.release(line);
    }
#endif
};
