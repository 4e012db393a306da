// Tests <vtheap/global_new.hpp>, built as a program, and as a Windows DLL for `host global-new`.
#include <vtheap.hpp>
#include <vtheap/global_new.hpp>

#include <string>

#include "support.hpp"

#if !HAS_CXX_LIBRARY
static std::new_handler installed_handler;
std::new_handler std::get_new_handler() noexcept { return installed_handler; }
std::new_handler std::set_new_handler(new_handler next) noexcept {
    return std::exchange(installed_handler, next);
}
#endif

constexpr std::size_t BYTES = 100;
constexpr std::align_val_t WIDE{1024};
constexpr std::nothrow_t NOTHROW{};

using Delete = void (*)(void *);
static const Delete PLAIN_DELETES[] = {
    [](void *block) { operator delete(block); },
    [](void *block) { operator delete[](block); },
    [](void *block) { operator delete(block, NOTHROW); },
    [](void *block) { operator delete[](block, NOTHROW); },
    [](void *block) { operator delete(block, BYTES); },
    [](void *block) { operator delete[](block, BYTES); },
};
static const Delete ALIGNED_DELETES[] = {
    [](void *block) { operator delete(block, WIDE); },
    [](void *block) { operator delete[](block, WIDE); },
    [](void *block) { operator delete(block, WIDE, NOTHROW); },
    [](void *block) { operator delete[](block, WIDE, NOTHROW); },
    [](void *block) { operator delete(block, BYTES, WIDE); },
    [](void *block) { operator delete[](block, BYTES, WIDE); },
};

static const std::string *const made_before_main = new std::string(100, 'x');

template <class... Alignment>
static void every_form_pairs_up(const Delete (&deletes)[6], Alignment... alignment) {
    vth::heap other;
    std::size_t before = live_blocks(vth_default());
    for (Delete release : deletes) {
        for (void *block :
             {operator new(BYTES, alignment...), operator new[](BYTES, alignment...),
                                                 operator new(BYTES, alignment..., NOTHROW),
                                                 operator new[](BYTES, alignment..., NOTHROW)}) {
            CHECK(vth::heap_of(block) == vth::default_heap() &&
                  is_aligned(block, sizeof...(alignment) ? 1024 : 16));
            opaque(release)(block);
        }
        opaque(release)(nullptr);
        opaque(release)(other.allocate(BYTES));
        opaque(release)(other.allocate(1 << 22));
    }
    CHECK(live_blocks(vth_default()) == before && other.destroy() == VTH_OK);
}

template <class Allocate> static void foreign_blocks_go_home(const Delete (&deletes)[6], Allocate allocate) {
    for (Delete release : deletes) CHECK(gets_blocks_back(allocate, opaque(release)));
}

static void *aligned_by_the_runtime() {
#ifdef _WIN32
    return _aligned_malloc(BYTES, 1024);
#else
    return std::aligned_alloc(1024, 1024);
#endif
}

static void misuse_never_reaches_the_runtime() {
    Reports reports;
    for (std::size_t size : {BYTES, std::size_t(1) << 22}) {
        char *block = static_cast<char *>(opaque(operator new(size)));
        Delete release = opaque(PLAIN_DELETES[0]);
        release(block + 16);
        CHECK(reports.saw(VTH_REPORT_INTERIOR_POINTER, "interior"));
        release(block), release(block);
        CHECK(reports.saw(VTH_REPORT_DOUBLE_FREE, "double free"));
    }
}

static int handler_calls;

static void failure_goes_through_the_new_handler() {
    const volatile std::size_t too_much = PTRDIFF_MAX;
    auto arm = [] {
        handler_calls = 0;
        std::set_new_handler([] {
            if (++handler_calls == 3) std::set_new_handler(nullptr);
        });
    };
    CHECK(arm(), !opaque(operator new(too_much, NOTHROW)) && handler_calls == 3);
    CHECK(arm(), !opaque(operator new[](too_much, WIDE, NOTHROW)) && handler_calls == 3);
#if defined(__cpp_exceptions) && HAS_CXX_LIBRARY
    CHECK(arm(), throws<std::bad_alloc>([&] { opaque(operator new(too_much)); }) && handler_calls == 3);
#endif
#ifdef __cpp_exceptions
    std::set_new_handler([] { throw 7; });
    CHECK(throws<int>([&] { opaque(operator new[](too_much, WIDE)); }) &&
          !opaque(operator new(too_much, NOTHROW)));
    std::set_new_handler(nullptr);
#endif
}

PLUGIN_EXPORT void test_global_new() {
    CHECK(vth::default_heap().owns(made_before_main) && vth::default_heap().owns(made_before_main->data()));
    {
        Reports reports;
        every_form_pairs_up(PLAIN_DELETES);
        every_form_pairs_up(ALIGNED_DELETES, WIDE);
        foreign_blocks_go_home(PLAIN_DELETES, [] { return std::malloc(BYTES); });
        foreign_blocks_go_home(ALIGNED_DELETES, aligned_by_the_runtime);
        failure_goes_through_the_new_handler();
    }
    misuse_never_reaches_the_runtime();
}

PLUGIN_EXPORT void delete_hosts_blocks(void *plain, void *aligned) {
    CHECK(!vth::heap_of(plain) && !vth::heap_of(aligned));
    operator delete(plain), operator delete(aligned, WIDE);
}

int main() {
    test_global_new();
    puts("passed");
}
