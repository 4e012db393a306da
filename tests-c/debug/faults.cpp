// One fault a case: `faults CASE [FILE]`. tests/debug/ checks the reports, and finds lines by their @marks.
#include <vector>

#include "cases.hpp"

static vth_allocator *debug;
static const char *file;

namespace game {
NOT_INLINED char *make_name(size_t size) {
    return checked(vth_alloc(debug, size)); // @make_name
}

NOT_INLINED void drop_name(char *name) {
    vth_free(debug, name); // @drop_name
    CHECK(name);
}

NOT_INLINED char *make_mesh() {
    return checked(vth_alloc(debug, 1000)); // @make_mesh
}
} // namespace game

// Containers whose allocators are not inlined: one named as libER's is, and an engine's own.
namespace from {
template <class T> struct allocator {
    using value_type = T;
    allocator() = default;
    template <class Other> allocator(allocator<Other>) {}
    NOT_INLINED T *allocate(size_t count) { return reinterpret_cast<T *>(checked(vth_alloc(debug, count * sizeof(T)))); }
    void deallocate(T *block, size_t) { vth_free(debug, block); }
};
} // namespace from

namespace engine {
NOT_INLINED char *grow_array(size_t size) { return checked(vth_alloc(debug, size)); }
NOT_INLINED char *grow_string(size_t size) { return checked(vth_alloc_zeroed(debug, 1, size)); }
} // namespace engine

// So that a message can be held against it.
static char *shown(char *block) {
    printf("0x%llx", static_cast<unsigned long long>(reinterpret_cast<uintptr_t>(block)));
    return block;
}

static char *freed_name() {
    char *name = shown(game::make_name(10));
    game::drop_name(name);
    return name;
}

static void ends_with(vth_status status) { CHECK(vth_destroy(debug) == status); }

static void free_damaged(size_t size, ptrdiff_t offset) {
    char *name = shown(game::make_name(size));
    poke(name, offset);
    game::drop_name(name);
    ends_with(VTH_OK);
}

static void overrun() { free_damaged(10, 10); }
static void large_overrun() { free_damaged(32 * MIB, 32 * MIB + 31); }
static void underrun() { free_damaged(10, -1); }

static void overrun_on_demand() {
    char *name = shown(game::make_name(10));
    CHECK(vth_debug_check(debug) == VTH_OK);
    poke(name, 12);
    CHECK(vth_debug_check(debug) == VTH_CORRUPT && vth_debug_check(debug) == VTH_OK);
    game::drop_name(name);
    ends_with(VTH_OK);
}

static void overrun_on_realloc() {
    char *name = shown(game::make_name(10));
    poke(name, 10);
    vth_free(debug, checked(vth_realloc(debug, name, 20)));
    ends_with(VTH_OK);
}

static void overrun_at_destroy() {
    poke(shown(game::make_name(10)), 10);
    ends_with(VTH_CORRUPT);
}

static void late_write_on_demand() {
    poke(freed_name(), 4);
    CHECK(vth_debug_check(debug) == VTH_CORRUPT);
    ends_with(VTH_OK);
}

static void late_write_on_free() {
    poke(freed_name(), 4);
    for (int round = 0; round < 20; round++) vth_free(debug, vth_alloc(debug, MIB));
    ends_with(VTH_OK);
}

static void late_write_at_destroy() {
    poke(freed_name(), 4);
    ends_with(VTH_CORRUPT);
}

static void late_write_in_a_game() {
    vth_as_dl(debug, VTH_DL_GAME);
    char *name = shown(game::make_name(10));
    std::memcpy(name, "Tarnished", 10);
    game::drop_name(name);
    CHECK(std::strcmp(name, "Tarnished") == 0 && vth_debug_check(debug) == VTH_OK);
    poke(name, 4);
    ends_with(VTH_CORRUPT);
}

static void write_after_realloc() {
    char *name = shown(game::make_name(10));
    vth_free(debug, checked(vth_realloc(debug, name, 11)));
    poke(name, 4);
    ends_with(VTH_CORRUPT);
}

static void double_free() {
    game::drop_name(freed_name());
    ends_with(VTH_OK);
}

static void double_free_after_trim() {
    char *name = freed_name();
    vth_trim(debug);
    CHECK(!vth_realloc(debug, name, 20));
    ends_with(VTH_OK);
}

static void interior_pointer() {
    char *name = game::make_name(10);
    game::drop_name(shown(name + 1));
    game::drop_name(name);
    ends_with(VTH_OK);
}

static void foreign_pointer() {
    char local = 0;
    game::drop_name(shown(&local));
    ends_with(VTH_OK);
}

static void leaks() {
    for (int count = 0; count < 50; count++) game::make_name(10);
    CHECK(game::make_name(20)); // @another_caller
    shown(game::make_mesh());
    game::drop_name(game::make_name(30));
    ends_with(VTH_LEAK);
}

static void out_of_scope() {
    vth::owner owner(debug);
    game::make_name(10);
}

static void overrun_out_of_scope() {
    vth::owner owner(debug);
    poke(shown(game::make_name(10)), 10);
}

static void late_write_from_another_thread() {
    thread_join(thread_start([](void *) { poke(freed_name(), 4); }, nullptr));
    ends_with(VTH_CORRUPT);
}

// These two cases run under VTHEAP_DEBUG alone.
static void at_exit() {
    static struct global {
        void *block = vth_alloc(vth_default(), 77);
        ~global() { vth_free(vth_default(), block); }
    } freed_after_main;
    debug = vth_default();
    poke(game::make_name(10), 10);
    game::make_mesh();
}

static void heap_object() {
    vth::heap heap("scene");
    debug = heap.get();
    char *name = shown(game::make_name(10));
    CHECK(heap.check() == VTH_OK && heap.write_folded(file) == VTH_OK);
    poke(name, 10);
    CHECK(heap.check() == VTH_CORRUPT && vth::default_heap().check() == VTH_OK);
    game::drop_name(name);
}

// Each way in leaks a block from a line of its own.
static void every_face() {
    auto *dl = static_cast<vth::DLAllocator *>(vth_as_dl(debug, VTH_DL_NATIVE));
    vth_mt_allocator mt = vth_as_mt(debug);
    vth_allocator *other = new_heap(), *pair = nullptr;
    CHECK(vth_pair_new(debug, other, &pair) == VTH_OK);
    checked(vth_alloc(debug, 900));                               // @face
    checked(vth_alloc_zeroed(debug, 1, 800));                     // @face
    checked(vth_alloc_aligned(debug, 700, 64));                   // @face
    checked(vth_realloc(debug, vth_alloc(debug, 1), 600));        // @face
    checked(dl->allocate(500));                                   // @face
    checked(dl->reallocate2_aligned(dl->allocate(1), 400, 32));   // @face
    checked(mt.vtable->alloc(mt.state, 300));                     // @face
    checked(vth_mt_realloc(mt, vth_mt_alloc(mt, 1), 200));        // @face
    checked(vth_alloc(pair, 100));                                // @face
    checked(vth_realloc(pair, vth_alloc(pair, 1), 50));           // @face
    CHECK(vth_destroy(pair) == VTH_OK && vth_destroy(other) == VTH_OK);
    ends_with(VTH_LEAK);
}

static void container() {
    using numbers = std::vector<int, vth::allocator<int>>;
    auto *kept = new numbers(vth::allocator<int>(vth::ref(debug)));
    kept->resize(100); // @container
    ends_with(VTH_LEAK);
}

static void helpers() {
    CHECK(vth_skip_frames("engine::grow_a") == VTH_OK && vth_skip_frames("") == VTH_OK);
    CHECK(vth_skip_frames(nullptr) == VTH_NULL_OUTPUT);
    auto *kept = new std::vector<int, from::allocator<int>>;
    checked(engine::grow_array(300));  // @helper
    checked(engine::grow_string(200)); // @helper
    kept->push_back(2);                // @helper
    ends_with(VTH_LEAK);
}

// Frames that are found from the frame pointer, and not from the stack pointer.
NOT_INLINED static void with_alloca(size_t size) {
    *static_cast<volatile char *>(__builtin_alloca(size)) = *game::make_name(10) & 0; // @unusual
}

NOT_INLINED static void realigned(size_t size) {
    alignas(256) volatile char aligned[256];
    *static_cast<volatile char *>(__builtin_alloca(size)) = aligned[0] = 0;
    with_alloca(size); // @unusual
    CHECK(aligned[0] == 0);
}

static void unusual_frames() {
    for (volatile size_t size = 100; size < 5000; size = size + 1000) realigned(size); // @unusual
    ends_with(VTH_LEAK);
}

static void folded() {
    for (int count = 0; count < 3; count++) game::make_name(10);
    game::make_name(12);
    game::make_mesh();
    game::drop_name(game::make_name(30));
    CHECK(vth_debug_write_folded(debug, file) == VTH_OK);
    CHECK(vth_debug_write_folded(debug, "no/such/directory") == VTH_WRITE_FAILED);
    CHECK(vth_debug_write_folded(debug, nullptr) == VTH_NULL_OUTPUT);
}

int main(int, char **argv) {
    vth_allocator *heap = new_heap();
    debug = vth_debug_check(heap) == VTH_WRONG_KIND ? new_debug(heap) : heap;
    file = argv[2];
    run_case(argv[1], {CASE(overrun), CASE(large_overrun), CASE(underrun), CASE(overrun_on_demand),
                       CASE(overrun_on_realloc), CASE(overrun_at_destroy), CASE(late_write_on_demand),
                       CASE(late_write_on_free), CASE(late_write_at_destroy), CASE(late_write_in_a_game),
                       CASE(write_after_realloc), CASE(double_free), CASE(double_free_after_trim),
                       CASE(interior_pointer), CASE(foreign_pointer), CASE(leaks), CASE(every_face),
                       CASE(container), CASE(out_of_scope), CASE(overrun_out_of_scope), CASE(at_exit),
                       CASE(late_write_from_another_thread), CASE(heap_object), CASE(folded),
                       CASE(helpers), CASE(unusual_frames)});
    CHECK(debug);
}
