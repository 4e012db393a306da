// The least time that a workload can take with vtheap's placement of blocks. With FLOOR_RECORD naming the library,
// this logs the addresses that it returns in the file FLOOR_ADDRESSES. Without, it hands them out again, copies
// what moved, and does nothing else.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>

#include "partial.hpp"

namespace {

// The log has 32-bit words, and an address is an offset in units of the least alignment.
constexpr size_t UNIT = 16, RANGE = UNIT << 32, HUGE_PAGE = 2 << 20;
// The exit status on a workload with threads, whose calls have no fixed order.
constexpr int NO_FLOOR = 77;

const char* const file = std::getenv("FLOOR_ADDRESSES");
const char* const library = std::getenv("FLOOR_RECORD");

// Addresses, each followed after a reallocation by the bytes copied. Blocks may lie in ranges that are far apart,
// so the huge pages that they cover are packed together, in order. A block keeps its place within its page.
class Log {
    struct Entry { uintptr_t value : 63, is_address : 1; };
    std::vector<Entry> entries;
    std::map<uintptr_t, size_t> packed_pages;

public:
    void add_block(void* block, size_t size) {
        auto start = uintptr_t(block);
        for (uintptr_t page = start / HUGE_PAGE; page <= (start + size) / HUGE_PAGE; ++page) packed_pages[page];
        entries.push_back({start, true});
    }

    void add_copy(size_t bytes) { entries.push_back({bytes, false}); }

    ~Log() {
        if (entries.empty()) return;
        size_t count = 0;
        for (auto& [page, packed] : packed_pages) packed = count++;
        std::vector<uint32_t> words;
        for (Entry entry : entries) {
            size_t word = entry.value;
            if (entry.is_address) word = (packed_pages[word / HUGE_PAGE] * HUGE_PAGE + word % HUGE_PAGE) / UNIT;
            words.push_back(word);
            require(words.back() == word, "the blocks cover too much memory for the log");
        }
        std::ofstream out(file, std::ios::binary);
        out.write(reinterpret_cast<char*>(words.data()), words.size() * sizeof words[0]);
        require(out.flush().good(), "the log could not be written");
    }
} recorded;

class Recorder final : public PartialAllocator {
    Allocator* heap;
    std::thread::id thread = std::this_thread::get_id();

    void* note(void* block) {
        if (thread != std::this_thread::get_id()) std::_Exit(NO_FLOOR);
        recorded.add_block(block, heap->msize(block));
        return block;
    }

public:
    Recorder() {
        void* opened = dlopen(library, RTLD_NOW);
        if (!opened) require(false, dlerror());
        heap = vtheap_heap([=](const char* name) { return dlsym(opened, name); }, nullptr);
    }
    ~Recorder() { delete heap; }
    size_t msize(void* block) override { return heap->msize(block); }
    void* allocate(size_t size) override { return note(heap->allocate(size)); }
    void* allocate_aligned(size_t size, size_t to) override { return note(heap->allocate_aligned(size, to)); }
    void* reallocate(void* block, size_t size) override {
        size_t kept = std::min(size, heap->msize(block));
        void* moved = note(heap->reallocate(block, size));
        recorded.add_copy(moved == block ? 0 : kept);
        return moved;
    }
    void deallocate(void* block) override { heap->deallocate(block); }
};

char* huge_pages(size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* start = mmap(nullptr, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    require(start != MAP_FAILED, "no address space for the floor");
    madvise(start, bytes + HUGE_PAGE, MADV_HUGEPAGE);
    return reinterpret_cast<char*>((uintptr_t(start) / HUGE_PAGE + 1) * HUGE_PAGE);
}

const uint32_t* load_log() {
    size_t bytes = std::filesystem::file_size(file);
    char* words = huge_pages(bytes);
    std::ifstream(file, std::ios::binary).read(words, bytes);
    return reinterpret_cast<uint32_t*>(words);
}

char* const memory = huge_pages(RANGE);
const uint32_t* next = library ? nullptr : load_log();

struct Repeater final : PartialAllocator {
    size_t msize(void*) override { return SIZE_MAX; }
    void* allocate(size_t) override { return memory + UNIT * *next++; }
    void* allocate_aligned(size_t, size_t) override { return allocate(0); }
    void* reallocate(void* block, size_t) override {
        void* moved = allocate(0);
        size_t kept = *next++;
        return kept ? std::memmove(moved, block, kept) : moved;
    }
    void deallocate(void*) override {}
};

}  // namespace

extern "C" __attribute__((visibility("default"))) Allocator* peer_heap() {
    return library ? static_cast<Allocator*>(new Recorder) : new Repeater;
}
