// Guard pages. The host's own handler ends the process, with status 7.

#ifdef _WIN32
static void install_hosts_handler() {
    AddVectoredExceptionHandler(0, [](EXCEPTION_POINTERS *exception) WINAPI -> LONG {
        if (exception->ExceptionRecord->ExceptionCode == EXCEPTION_ACCESS_VIOLATION) _Exit(7);
        return EXCEPTION_CONTINUE_SEARCH;
    });
}
#else
#include <signal.h>

// On a signal stack too small for a report. With a FILE there is no handler, and the signal ends the process.
static void install_hosts_handler() {
    static char memory[16 << 10];
    stack_t stack = {memory, 0, sizeof memory};
    struct sigaction action = {};
    action.sa_handler = [](int) { _Exit(7); };
    action.sa_flags = SA_ONSTACK;
    CHECK(file || (sigaltstack(&stack, nullptr) == 0 && sigaction(SIGSEGV, &action, nullptr) == 0));
}
#endif

static vth::ref guarded_heap() {
    install_hosts_handler();
    CHECK(vth::default_heap().start_profile(1, 16) == VTH_OK);
    return vth::default_heap();
}

static void overrun() { game::poke(game::load_level(guarded_heap(), 144) + 144); }

static void use_after_free() {
    vth::ref heap = guarded_heap();
    char *block = game::load_level(heap, 20'000);
    game::unload_level(heap, block);
    for (int count = 0; count < 10; ++count) heap.deallocate(game::temporary(heap, 20'000));
    heap.trim();
    game::peek(block + 8);
}

// A game may read what it has freed, whichever heap has those pages now, but a write is still a fault.
static void read_of_readable_heap() {
    vth::ref heap = guarded_heap();
    char *live = game::load_level(heap, 64), *freed = game::load_level(heap, 64);
    game::unload_level(heap, freed);
    vth::heap games;
    CHECK(games.for_game());
    game::peek(live + 64 + 4095), game::peek(freed);
    game::poke(freed);
}

static void guards_stay_quiet() {
    vth::heap heap;
    CHECK(heap.start_profile(1, 8) == VTH_OK);
    Random random{3};
    for (int round = 0; round < 2000; ++round) {
        std::size_t size = random.below(round % 10 ? 500 : 300'000), align = std::size_t{1} << random.below(14);
        char *block = static_cast<char *>(heap.allocate(size, align));
        CHECK(block && reinterpret_cast<std::uintptr_t>(block) % align == 0 && vth::heap_of(block) == heap);
        CHECK(heap.usable_size(block) >= size && heap.stats().live_bytes == heap.usable_size(block));
        std::memset(block, 5, heap.usable_size(block));
        block = static_cast<char *>(heap.reallocate(block, 2 * size + 1));
        CHECK(block && block[size ? size - 1 : 0] == 5);
        std::memset(block, 6, heap.usable_size(block));
        heap.deallocate(block);
    }
    // Another heap gets the pages, the guards of live blocks too.
    game::load_level(heap, 64);
    CHECK(heap.destroy() == VTH_LEAK);
    for (int count = 0; count < 1000; ++count) std::memset(game::load_level(vth::default_heap(), 8192), 7, 8192);
}

static void fault_of_the_hosts() {
    guarded_heap();
    char *volatile nowhere = nullptr;
    game::poke(nowhere);
}
