// Each route that moves a plugin onto a heap, beside a C++ virtual call on that heap. An operation is a free and
// an allocation. The variable ROUTE says how this program's own calls come to the heap.
#include <sys/wait.h>
#include <unistd.h>

#include "probe.hpp"

// Keeps the compiler from removing a pair of calls.
static void* kept(void* block) {
    asm("" : "+r"(block));
    return block;
}

static Timing by_malloc(Load load) {
    return churn(load, [](size_t size) { return kept(std::malloc(size)); }, [](void* block, size_t) { std::free(block); });
}

static Timing by_new(Load load) {
    return churn(load, [](size_t size) { return kept(operator new(size)); },
                 [](void* block, size_t size) { operator delete(block, size); });
}

// Times in a copy of this process as it is now, which lasts as long as the process does.
static Timing in_copy(Timing timing) {
    int requests[2], answers[2];
    require(pipe(requests) == 0 && pipe(answers) == 0, "no pipe");
    double time = 0;
    if (fork() == 0) {
        close(requests[1]);
        while (read(requests[0], &time, 1) == 1 && (time = timing(), write(answers[1], &time, sizeof time) > 0)) {}
        _exit(0);
    }
    return [=]() mutable {
        require(write(requests[1], "", 1) == 1 && read(answers[0], &time, sizeof time) > 0, "the copy has ended");
        return time;
    };
}

// The C++ library is redirected, and this program's `malloc` and `free` stay glibc's.
static void other_modules(const Table& table) {
    Timing before[] = {in_copy(by_malloc(temporaries)), in_copy(by_malloc(small_blocks))};
    require(vth_redirect(typeid(std::exception).name(), make_heap()) == VTH_OK, "the C++ library was not redirected");
    Timing after[] = {in_copy(by_malloc(temporaries)), in_copy(by_malloc(small_blocks))};
    for (int index : {0, 1})
        table.row(std::string("malloc and free, ") + (index ? small_blocks : temporaries).name, after[index],
                  "before any redirect", before[index]);
}

// What from::allocator and from::unique_ptr call, through the game's layout.
static void liber(const Table& table) {
    vth_allocator* heap = make_heap();
    void* base = vth_as_dl(heap, VTH_DL_GAME);
    auto methods = [=]() -> auto& { return (*static_cast<const vth_dl_msvc_vtable**>(base))->methods; };
    auto allocate = [=](size_t size) { return methods().allocate_aligned(base, size, 8); };
    auto release = [=](void* block, size_t) { methods().deallocate(base, block); };
    auto look_up = [=](void* block, size_t) { require(vth_allocator_of(block) == heap, "lost"), release(block, 0); };
    for (Load load : {temporaries, small_blocks}) {
        std::string name = load.name;
        table.row("containers, " + name, churn(load, allocate, release), "DLAllocator", churn(load, dl(heap)));
        table.row("pointers, " + name, churn(load, allocate, look_up), "DLAllocator", churn(load, dl(heap)));
    }
}

int main(int argc, char** argv) {
    Table table(argc, argv);
    std::string route = std::getenv("ROUTE") ? std::getenv("ROUTE") : "";
    if (route == "other modules") return other_modules(table), 0;
    if (route == "libER") return liber(table), 0;

    vth_allocator* heap = route == "redirect" ? make_heap() : vth_default();
    if (route == "redirect") require(vth_redirect(&temporaries, heap) == VTH_OK, "this program was not redirected");
    require(vth_allocator_of(kept(std::malloc(1))) == heap, "malloc does not lead to the heap");
    for (Load load : {temporaries, small_blocks}) {
        std::string name = load.name;
        table.row("malloc and free, " + name, by_malloc(load), "DLAllocator", churn(load, dl(heap)));
        table.row("new and delete, " + name, by_new(load), "DLAllocator", churn(load, dl(heap)));
    }
}
