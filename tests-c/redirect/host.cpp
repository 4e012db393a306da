// Redirects plugins. Usage: host SCENARIO PLUGIN...
#include <atomic>

#include <vtheap/ref.hpp>

#include "own_calls.hpp"

static char **paths;

template <class Function> static Function *function(void *plugin, const char *name) {
    return reinterpret_cast<Function *>(plugin_function(plugin, name));
}

static const Calls &calls_of(void *plugin) { return *function<const Calls *()>(plugin, "plugin_calls")(); }

static vth_allocator *new_heap(size_t capacity = 0) {
    vth_heap_options options = VTH_HEAP_OPTIONS_INIT;
    options.capacity = capacity;
    vth_allocator *heap;
    CHECK(vth_heap_new(&options, &heap) == VTH_OK);
    return heap;
}

static vth_allocator *redirected(const Calls &module, size_t capacity = 0) {
    vth_allocator *heap = new_heap(capacity);
    vth_status status = vth::ref(heap).redirect(&module);
    if (status != VTH_OK) fprintf(stderr, "%s\n", vth_status_message(status));
    CHECK(status == VTH_OK);
    return heap;
}

static vth_allocator *source_of(const Calls &module) {
    void *block = module.allocate(100);
    vth_allocator *source = vth_allocator_of(block);
    module.release(block);
    return source;
}

// The first plugin is redirected, and the second is loaded afterwards.
static void rules() {
    const Calls &plugin = calls_of(plugin_open(paths[0]));
    vth_allocator *heap = redirected(plugin);
    const Calls &later = calls_of(plugin_open(paths[1]));
    CHECK(&later != &plugin && !source_of(later) && !source_of(OWN));
    for (const Calls *taker : {&plugin, &OWN, &later}) Rules(heap, plugin, *taker).check();
    CHECK(live_blocks(heap) == 0 && vth_destroy(heap) == VTH_IN_USE);
}

static void misuse() {
    const Calls &plugin = calls_of(plugin_open(paths[0]));
    vth_allocator *heap = redirected(plugin);
    for (const Calls *taker : {&plugin, &OWN}) Rules(heap, plugin, *taker).check_misuse();
}

static void older_blocks() {
    const Calls &plugin = calls_of(plugin_open(paths[0]));
    void *plain = memset(plugin.allocate(100), 7, 100), *aligned = plugin.allocate_aligned(100, 64);
    void *objects[OPERATOR_FORMS];
    for (int form = 0; form < OPERATOR_FORMS; form++) objects[form] = plugin.make(form, 100);
    Reports reports;
    vth_allocator *heap = redirected(plugin);

    plain = plugin.resize(plain, 100'000);
    CHECK(!vth_allocator_of(plain) && is_filled(plain, 100, 7) && plugin.size_of(plain) >= 100'000);
    plugin.release(plain), plugin.release_aligned(aligned);
    for (int form = 0; form < OPERATOR_FORMS; form++) plugin.destroy(form, objects[form], 100);

    CHECK(gets_blocks_back([] { return OWN.allocate(100); }, plugin.release) && live_blocks(heap) == 0);
}

// No import table lists an address that a program has copied or looked up.
static void stored_addresses() {
    void *module = plugin_open(paths[0]);
    const Calls &plugin = calls_of(module);
    void (*volatile stored)(void *) = free;
    function<void(void *(*)(size_t))>(module, "plugin_set_hook")(OWN.allocate);
    vth_allocator *heap = redirected(plugin);
    stored(plugin.allocate(100));

    auto *by_hook = function<void *(int)>(module, "plugin_allocate_by_hook");
    void *hooked[] = {by_hook(0), by_hook(1)};
    CHECK(vth_allocator_of(hooked[0]) == heap && !vth_allocator_of(hooked[1]));
    for (void *block : hooked) stored(block);
#ifdef _WIN32
    auto *heap_free = function<BOOL(HANDLE, DWORD, void *)>(GetModuleHandleA("kernel32.dll"), "HeapFree");
    CHECK(heap_free(GetProcessHeap(), 0, plugin.allocate(100)));
#else
    function<void(void *)>(plugin_open("libc.so.6"), "free")(plugin.allocate(100));
    if (dlsym(module, "plugin_is_free")) CHECK(function<bool(void (*)(void *))>(module, "plugin_is_free")(stored));
#endif
    CHECK(live_blocks(heap) == 0);
}

static void strings() {
    const Calls &plugin = calls_of(plugin_open(paths[0]));
    Reports reports;
    vth_allocator *heaps[] = {redirected(plugin), redirected(OWN)};
    size_t before = live_blocks(heaps[1]);
    for (size_t length : {1, 100, 10'000}) {
        std::string text(length, 'x');
        for (int round = 0; round < 3; round++) text = OWN.doubled(plugin.doubled(std::move(text))), text += text;
        CHECK(text.size() == 512 * length && is_filled(text.data(), text.size(), 'x'));
    }
    CHECK(live_blocks(heaps[0]) == 0 && live_blocks(heaps[1]) == before);
}

static void capacity() {
    const Calls &plugin = calls_of(plugin_open(paths[0]));
    vth_allocator *heap = redirected(plugin, 16 << 20);
    static void *reserve;
    reserve = plugin.allocate(10 << 20);
    CHECK(reserve && !plugin.allocate(10 << 20) && *plugin.error() == ENOMEM);
#if HAS_CXX_LIBRARY
    CHECK_BAD_ALLOC(plugin.make(0, 10 << 20));
    CHECK(!plugin.make(8, 10 << 20) && !plugin.make(9, 10 << 20));
    std::set_new_handler([] { free(std::exchange(reserve, nullptr)); });
    plugin.destroy(0, plugin.make(0, 10 << 20), 10 << 20);
    check_failing_new(plugin);
#endif
    free(reserve);
    CHECK(live_blocks(heap) == 0);
}

static void this_program() {
    vth_allocator *heap = redirected(OWN);
    Rules(heap, OWN, OWN).check();
    check_rarer_calls(heap);
}

// Writes the stacks of blocks that it leaves, to a file.
static void leaks() {
    CHECK(vth_redirect(&OWN, vth_default()) == VTH_OK);
    opaque(malloc(1001));
    opaque(calloc(1, 1002));
    opaque(realloc(malloc(1), 1003));
#ifdef _WIN32
    opaque(_aligned_malloc(1006, 64));
    opaque(HeapAlloc(GetProcessHeap(), 0, 1007));
#else
    opaque(memalign(64, 1006));
    opaque(operator new(1004));
    opaque(operator new(1005, WIDE));
    opaque(operator new(1007, std::nothrow));
#endif
    CHECK(vth_debug_write_folded(vth_default(), paths[0]) == VTH_OK);
}

static void a_second_heap() {
    const Calls &plugin = calls_of(plugin_open(paths[0]));
    vth_allocator *first = redirected(plugin);
    void *block = plugin.allocate(100);
    vth_allocator *second = redirected(plugin);
    block = plugin.resize(block, 1000);
    CHECK(source_of(plugin) == second && vth_allocator_of(block) == first);
    plugin.release(block);
    CHECK(live_blocks(first) == 0 && live_blocks(second) == 0);
}

// Threads pass blocks between modules from before `meanwhile` starts until after it has returned.
template <class Meanwhile> static void while_trading(const Calls &first, const Calls &second, Meanwhile meanwhile) {
    static std::atomic<void *> shelf[64];
    static std::atomic<long> rounds;
    static std::atomic<bool> is_over;
    static const Calls *modules[3];
    modules[0] = &first, modules[1] = &second, modules[2] = &OWN;
    auto trade = [](void *seed) {
        for (uintptr_t random = reinterpret_cast<uintptr_t>(seed); !is_over; rounds++) {
            random = random * 6364136223846793005u + 1442695040888963407u;
            const Calls &maker = *modules[(random >> 33) % 3], &taker = *modules[(random >> 41) % 3];
            void *block = shelf[random >> 58].exchange(memset(maker.allocate(16 + (random >> 20) % 500), 7, 16));
            if (!block) continue;
            block = taker.resize(block, taker.size_of(block) + 50);
            CHECK(is_filled(block, 16, 7));
            taker.release(block);
        }
    };
    auto let_trade = [] {
        for (long goal = rounds + 50'000; rounds < goal;) sleep_ms(1);
    };
    test_thread threads[6];
    for (test_thread &thread : threads) thread = thread_start(trade, &thread);
    let_trade(), meanwhile(), let_trade();
    is_over = true;
    for (test_thread thread : threads) thread_join(thread);
    for (auto &block : shelf) free(block);
}

static void threads() {
    const Calls &first = calls_of(plugin_open(paths[0])), &second = calls_of(plugin_open(paths[1]));
    Reports reports;
    vth_allocator *heaps[2];
    while_trading(first, second, [&] { heaps[0] = redirected(first), heaps[1] = redirected(second); });
    CHECK(source_of(first) == heaps[0] && source_of(second) == heaps[1]);
    CHECK(live_blocks(heaps[0]) == 0 && live_blocks(heaps[1]) == 0);
}

// Each mod redirects itself with its own copy of the library, both at once.
static void two_copies() {
    void *mods[] = {plugin_open(paths[0]), plugin_open(paths[1])};
    while_trading(calls_of(mods[0]), calls_of(mods[1]), [&] {
        auto start = [](void *mod) { function<void()>(mod, "mod_redirect_itself")(); };
        for (test_thread thread : {thread_start(start, mods[0]), thread_start(start, mods[1])}) thread_join(thread);
    });
    for (void *mod : mods) {
        auto *count = function<size_t()>(mod, "mod_live_blocks");
        void *block = calls_of(mod).allocate(100);
        CHECK(count() == 1);
        plugin_close(mod), free(block);
        CHECK(count() == 0);
    }
}

// The plugin makes no allocation.
static void bad_arguments() {
    vth_allocator *heap = new_heap(), *arena, *debug;
    CHECK(vth_arena_new(heap, &arena) == VTH_OK && vth_debug_new(heap, nullptr, &debug) == VTH_OK);
    CHECK(vth_redirect(&OWN, arena) == VTH_WRONG_KIND && vth_redirect(&OWN, debug) == VTH_WRONG_KIND);
    CHECK(vth_redirect(&OWN, nullptr) == VTH_NULL_ALLOCATOR);
    for (const void *address : {static_cast<void *>(nullptr), static_cast<void *>(&heap), static_cast<void *>(heap)})
        CHECK(vth_redirect(address, heap) == VTH_NO_MODULE);
    CHECK(vth_redirect(function<const void *()>(plugin_open(paths[0]), "idle_address")(), heap) == VTH_NOTHING_TO_REDIRECT);
    CHECK(!source_of(OWN) && vth_destroy(arena) == VTH_OK && vth_destroy(debug) == VTH_OK && vth_destroy(heap) == VTH_OK);
}

// A second plugin is one that the first needs.
static void refused(vth_status status) {
    if (paths[1]) plugin_open(paths[1]);
    const Calls &plugin = calls_of(plugin_open(paths[0]));
    vth_allocator *heap = new_heap();
    CHECK(vth_redirect(&plugin, heap) == status && live_blocks(heap) == 0);
    void *block = plugin.allocate(100);
    CHECK(!vth_owns(heap, block) && vth_destroy(heap) == VTH_OK);
    plugin.release(block);
}

// A plugin that links vtheap::malloc checks itself, and its blocks outlive it.
static void relinked() {
    void *mod = plugin_open(paths[0]);
    function<void(const Calls *)>(mod, "mod_check")(&OWN);
    void *block = calls_of(mod).allocate(100);
    plugin_close(mod);
    free(realloc(block, 1000));
}

#ifdef _WIN32
static void failed_load() {
    CHECK(!LoadLibraryA(paths[0]) && GetLastError() == ERROR_DLL_INIT_FAILED);
    free(realloc(malloc(100), 1000));
}
#endif

int main(int count, char **arguments) {
    const std::pair<const char *, void (*)()> scenarios[] = {
        {"rules", rules},
        {"misuse", misuse},
        {"older_blocks", older_blocks},
        {"stored_addresses", stored_addresses},
        {"strings", strings},
        {"capacity", capacity},
        {"this_program", this_program},
        {"leaks", leaks},
        {"a_second_heap", a_second_heap},
        {"threads", threads},
        {"two_copies", two_copies},
        {"bad_arguments", bad_arguments},
        {"foreign_runtime", [] { refused(VTH_FOREIGN_RUNTIME); }},
        {"cannot_patch", [] { refused(VTH_CANNOT_PATCH); }},
        {"relinked", relinked},
#ifdef _WIN32
        {"failed_load", failed_load},
#endif
    };
    CHECK(count > 1);
    paths = arguments + 2;
    for (auto [name, run] : scenarios)
        if (strcmp(name, arguments[1]) == 0) return run(), 0;
    CHECK(!"there is such a scenario");
}
