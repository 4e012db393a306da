// What the sanitizers and Memcheck must find, and what they must not: `tools CASE SOURCE`.
#include <atomic>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include <sys/mman.h>

#include "cases.hpp"
#include "vtheap/global_new.hpp"

static std::string source;
static vth_allocator *subject;
static std::atomic<int> reports;
static std::atomic<vth_report_kind> last_report;

static bool reported(vth_report_kind kind) { return reports.exchange(0) == 1 && last_report == kind; }

static vth_allocator *make_subject() {
    if (source == "default" || source == "new") return vth_default();
    if (source == "heap") return new_heap();
    if (source == "debug") return new_debug(new_heap());
    void *memory = mmap(nullptr, 4 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (source == "region") return new_heap(0, memory, 4 * MIB);
    vth_allocator *arena = nullptr;
    CHECK((source == "arena" ? vth_arena_new(new_heap(), &arena) : vth_arena_in(memory, 4 * MIB, &arena)) == VTH_OK);
    return arena;
}

static bool is_arena() { return source == "arena" || source == "buffer"; }

namespace game {
volatile char initial;

NOT_INLINED char *make_name(size_t size) {
    char *name = checked(source == "new" ? new char[size] : vth_alloc(subject, size));
    asm volatile(""); // so that the call is no jump
    return name;
}

NOT_INLINED void drop_name(char *name) {
    source == "new" ? delete[] name : vth_free(subject, name);
    asm volatile("");
}

NOT_INLINED void write_name(char *name, size_t offset) { poke(name, offset); }
NOT_INLINED void read_name(char *name) { initial = *name; }
} // namespace game

// A neighbour is made too, which an overrun must not be taken for.
static void overrun_of(size_t size) {
    char *name = game::make_name(size), *next = game::make_name(size);
    game::write_name(name, size);
    game::drop_name(name);
    game::drop_name(next);
}

static void overrun() { overrun_of(32); }
static void large_overrun() { overrun_of(300001); }

static void late_read() {
    char *name = game::make_name(40);
    std::memset(name, 0, 40);
    game::drop_name(name);
    game::read_name(name);
}

static void read_after_reset() {
    char *name = game::make_name(40);
    CHECK(vth_arena_reset(subject) == VTH_OK);
    game::read_name(name);
}

// On a thread, whose stack and registers then keep no copy of the pointer.
static void leak() {
    std::thread([] { game::write_name(game::make_name(1234), 0); }).join();
}

static void race() {
    char *name = game::make_name(40);
    static std::atomic<bool> written;
    std::thread other([=] {
        game::write_name(name, 0);
        written.store(true, std::memory_order_relaxed);
    });
    while (!written.load(std::memory_order_relaxed)) std::this_thread::yield();
    game::write_name(name, 0);
    other.join();
}

// Threads that share the allocator and its `lock` slot, and make heaps of their own, with no other ordering.
static void share() {
    static int guarded;
    auto work = [] {
        auto *dl = static_cast<vth::DLAllocator *>(vth_as_dl(subject, VTH_DL_NATIVE));
        for (size_t round = 0; round < (is_arena() ? 200 : 1000); round++) {
            size_t size = 1 + round * 37 % 1500;
            char *block = checked(vth_alloc_zeroed(subject, 1, size));
            CHECK(block[size - 1] == 0);
            std::memset(block, 1, round % 2 ? size : vth_usable_size(subject, block));
            block = checked(vth_realloc_aligned(subject, block, size + 50, 16 << round % 4));
            CHECK(block[size - 1] == 1);
            block[size + 49] = 2;
            vth_free(subject, block);
        }
        dl->lock();
        guarded++;
        dl->unlock();
        vth::heap own("own");
        vth::arena scratch(own);
        std::memset(checked(scratch.allocate(100)), 0, 100);
    };
    std::thread threads[] = {std::thread(work), std::thread(work), std::thread(work)};
    for (std::thread &thread : threads) thread.join();
    CHECK(guarded == 3);
}

static void containers() {
    std::map<int, std::string> names;
    for (int number = 0; number < 100; number++) names[number] = std::string(100, 'x') + std::to_string(number);
    delete new std::vector<int>(1000);
    delete[] new std::string[3];
    struct alignas(128) wide {};
    delete new wide;
}

static void correct() {
    share();
    containers();
    if (is_arena()) CHECK(vth_arena_reset(subject) == VTH_OK);
    // The only pointer to one block lies in another, which is still in use at exit.
    static void **volatile kept;
    std::thread([] { *(kept = static_cast<void **>(vth_alloc(subject, 8))) = malloc(100); }).join();
    // To Memcheck, a pointer past the debug allocator's guard only possibly keeps a block.
    if (source == "debug") free(*kept), vth_free(subject, kept);
    CHECK(reports == 0);
}

static void a_buffer_is_the_callers_again() {
    std::vector<char> memory(MIB);
    vth_allocator *allocator = new_heap(0, memory.data(), MIB);
    vth_free(allocator, checked(vth_alloc(allocator, 100)));
    CHECK(vth_alloc(allocator, 100) && vth_destroy(allocator) == VTH_LEAK && reported(VTH_REPORT_LEAK));
    std::memset(memory.data(), 1, MIB);
    CHECK(vth_arena_in(memory.data(), MIB, &allocator) == VTH_OK && vth_alloc(allocator, 100));
    CHECK(vth_destroy(allocator) == VTH_OK);
    std::memset(memory.data(), 2, MIB);
}

static void answers() {
    vth_allocator *heap = new_heap(16 * MIB), *other = new_heap();
    char *block = checked(vth_alloc(heap, 100)), local = 0;
    CHECK(vth_allocator_of(block + 99) == heap && vth_block_of(heap, block + 99) == block);
    CHECK(!vth_allocator_of(&local) && !vth_owns(other, block) && vth_usable_size(other, block) == 0);
    CHECK(stats_of(heap).live_blocks == 1 && stats_of(heap).live_bytes == vth_usable_size(heap, block));
    for (size_t size : {16 * MIB, MIB << 20, SIZE_MAX}) CHECK(!vth_alloc(heap, size) && !vth_realloc(heap, block, size + (size < SIZE_MAX)));
    CHECK(!vth_alloc(other, MIB << 24) && !vth_alloc(other, SIZE_MAX));

    vth_free(other, block);
    CHECK(reported(VTH_REPORT_FOREIGN_POINTER));
    vth_free(heap, block + 1);
    CHECK(reported(VTH_REPORT_INTERIOR_POINTER));
    vth_free(heap, block);
    vth_free(heap, block);
    CHECK(reported(VTH_REPORT_DOUBLE_FREE) && vth_free_if_ours(block) && reported(VTH_REPORT_DOUBLE_FREE));
    // `malloc` may hand the same address to somebody else.
    void *theirs = malloc(100);
    CHECK(!vth_free_if_ours(theirs));
    free(theirs);

    while (vth_alloc(heap, MIB / 4)) {
    }
    CHECK(stats_of(heap).live_bytes == 16 * MIB && stats_of(heap).available_bytes == 0);
    CHECK(vth_destroy(heap) == VTH_LEAK && reported(VTH_REPORT_LEAK));

    char *memory = checked(vth_alloc(other, MIB));
    vth_allocator *guest = new_heap(0, memory, MIB);
    CHECK(vth_allocator_of(vth_alloc(guest, 10)) == guest && vth_destroy(other) == VTH_IN_USE);
    vth_free(other, memory);
    CHECK(reported(VTH_REPORT_IN_USE) && vth_destroy(guest) == VTH_LEAK && reported(VTH_REPORT_LEAK));
    vth_free(other, memory);
    CHECK(vth_destroy(other) == VTH_OK);
    a_buffer_is_the_callers_again();
    CHECK(reports == 0);
}

// A real heap rounds a size up.
static void is_a_real_heap() { CHECK(vth_usable_size(subject, game::make_name(1)) > 1); }

int main(int, char **argv) {
    vth_set_report_handler([](const vth_report *report, void *) { last_report = report->kind, reports++; }, nullptr);
    source = argv[2];
    subject = make_subject();
    run_case(argv[1], {CASE(overrun), CASE(large_overrun), CASE(late_read), CASE(read_after_reset), CASE(leak),
                       CASE(race), CASE(correct), CASE(answers), CASE(is_a_real_heap)});
}
