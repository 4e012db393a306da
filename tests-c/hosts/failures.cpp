// Fails each system call in turn, over a plugin's whole life.
#include <cerrno>

#include "imports.hpp"
#include "kinds.hpp"

// Calls are counted while the plugin is loaded. Those from `first` to `last` fail.
static struct {
    std::atomic<bool> armed;
    std::atomic<int> calls;
    int first, last;
} plan;

#ifdef _WIN32
static int last_error() { return int(GetLastError()); }
static void set_last_error(int error) { SetLastError(DWORD(error)); }
#else
static int last_error() { return errno; }
static void set_last_error(int error) { errno = error; }
#endif

static bool refused() {
    if (!plan.armed) return false;
    int call = plan.calls++;
    if (call < plan.first || call > plan.last) return false;
    set_last_error(ENOMEM);
    return true;
}

#ifdef _WIN32
static void *virtual_alloc(void *start, SIZE_T size, DWORD kind, DWORD protection) {
    return refused() ? nullptr : VirtualAlloc(start, size, kind, protection);
}

// Releasing a whole reservation has no way to fail.
static BOOL virtual_free(void *start, SIZE_T size, DWORD kind) {
    return (kind == MEM_RELEASE || !refused()) && VirtualFree(start, size, kind);
}

static void interpose(const Plugin &plugin) {
    replace_import(plugin.module, "VirtualAlloc", reinterpret_cast<void *>(virtual_alloc));
    replace_import(plugin.module, "VirtualFree", reinterpret_cast<void *>(virtual_free));
}
#else
#include <sys/mman.h>

// The program's definitions come before the C library's in every plugin's lookups.
#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

extern "C" {
void *mmap(void *start, size_t size, int protection, int flags, int file, off_t offset) noexcept {
    return refused() ? MAP_FAILED : REAL(mmap)(start, size, protection, flags, file, offset);
}
int munmap(void *start, size_t size) noexcept { return refused() ? -1 : REAL(munmap)(start, size); }
int madvise(void *start, size_t size, int advice) noexcept {
    return refused() ? -1 : REAL(madvise)(start, size, advice);
}
void *dlopen(const char *path, int flags) noexcept { return refused() ? nullptr : REAL(dlopen)(path, flags); }
int pthread_key_create(pthread_key_t *key, void (*destructor)(void *)) noexcept {
    return refused() ? EAGAIN : REAL(pthread_key_create)(key, destructor);
}
int pthread_setspecific(pthread_key_t key, const void *value) noexcept {
    return refused() ? ENOMEM : REAL(pthread_setspecific)(key, value);
}
// What `pthread_atfork` calls.
int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(), void *module) {
    return refused() ? ENOMEM : REAL(__register_atfork)(prepare, parent, child, module);
}
}

static void interpose(const Plugin &) {}
#endif

// Any call may fail, but what succeeds must be right.
static void use_heap(const Heap &heap, long long largest) {
    const Library &library = heap.library;
    for (size_t size : {KiB / 8, 40 * KiB, MiB, largest, MiB}) {
        auto *block = static_cast<unsigned char *>(library.alloc_zeroed(heap.handle, 1, size));
        CHECK(heap.live_blocks() == (block ? 1 : 0));
        if (!block) continue;
        CHECK(block[0] == 0 && block[size / 2] == 0 && block[size - 1] == 0);
        block[0] = block[size / 2] = block[size - 1] = 7;
        if (void *grown = library.realloc(heap.handle, block, size + MiB))
            block = static_cast<unsigned char *>(grown);
        CHECK(block[0] == 7 && block[size - 1] == 7);
        // A free in a destructor must not disturb the error that its caller is about to read.
        set_last_error(EDOM);
        library.free(heap.handle, block);
        library.trim(heap.handle);
        CHECK(last_error() == EDOM);
    }
}

static void use_briefly(const Heap &allocator) {
    for (size_t size : {KiB, 300 * KiB}) {
        if (void *block = allocator.try_allocate(size)) allocator.free({block, size});
    }
}

// Returns whether any call was failed.
static bool live_through(int first, int last) {
    alignas(4096) static char region[4 * MiB];
    vth_heap_options plain = VTH_HEAP_OPTIONS_INIT, readable = plain, in_region = plain;
    readable.keep_freed_readable = true;
    in_region.region = region, in_region.region_size = sizeof region;

    Plugin plugin;
    interpose(plugin);
    plan.first = first, plan.last = last, plan.calls = 0, plan.armed = true;
    for (const vth_heap_options *options : {&plain, &readable, &in_region}) {
        Heap heap{plugin.library};
        vth_status status = plugin.library.heap_new(options, &heap.handle);
        CHECK(status == (heap.handle ? VTH_OK : VTH_NO_MEMORY));
        if (status != VTH_OK) continue;
        // An allocator that was given out holds its module.
        plan.armed = false;
        plugin.close();
        CHECK(plugin.is_mapped() && plugin_open(plugin.path) == plugin.module);
        plan.armed = true;
        use_heap(heap, options == &plain ? 65 * MiB : 5 * MiB); // the first needs a second reservation
        if (options == &plain) for_each_kind(heap, use_briefly);
        heap.destroy();
    }
    // A failure that lasts is over by the time of unloading, and the library must work again.
    plan.armed = first == last;
    if (!plan.armed) Heap::make(plugin.library).destroy();
    plugin.close();
    plan.armed = false;
    CHECK(!plugin.is_mapped());
    return plan.calls > first;
}

static void fail_in_turn(int length) {
    live_through(1 << 20, 1 << 20);
    Usage before = usage();
    long key = next_thread_local_key();
    int call = 0;
    for (; live_through(call, call + length - 1); call++) {
        long long leaked = usage().address_space - before.address_space;
        if (leaked > 0) printf("failing call %d leaked %lld bytes\n", call, leaked);
        CHECK(leaked <= 0 && next_thread_local_key() == key);
    }
    printf("%d calls\n", call);
    CHECK(call > 20);
}

SCENARIO(each_system_call_fails_once) { fail_in_turn(1); }
SCENARIO(each_system_call_starts_a_run_of_failures) { fail_in_turn(1 << 20); }
