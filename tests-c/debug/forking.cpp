// Forks while another thread holds the lock that `dlopen` takes to change the list of modules.
#include <link.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "cases.hpp"

static std::atomic<bool> holding, forked;

static int hold(dl_phdr_info *, size_t, void *) {
    for (holding = true; !forked;) std::this_thread::yield();
    return 1;
}

int main() {
    vth_allocator *debug = new_debug(new_heap());
    std::thread holder([] { dl_iterate_phdr(hold, nullptr); });
    while (!holding) std::this_thread::yield();
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        checked(vth_alloc(debug, 10)); // @child
        _exit(vth_destroy(debug) == VTH_LEAK ? 0 : 1);
    }
    forked = true;
    holder.join();
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}
