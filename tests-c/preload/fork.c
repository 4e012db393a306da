/* Forks beside threads that allocate while they hold a lock which the fork also needs: that of a stream, which
 * `fflush(NULL)` waits for while it holds the list of streams, and one that a fork handler takes. */
#define _GNU_SOURCE
#include <sys/wait.h>
#include <unistd.h>

#include "testing.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

/* Before anything allocates, as the first library's constructor is. */
static void register_handlers(void) { pthread_atfork(lock, unlock, unlock); }
__attribute__((used, section(".preinit_array"))) static void (*first)(void) = register_handlers;

/* Blocks of many sizes, which no thread's cache can serve. */
static void allocate(void) {
    void *blocks[16];
    for (size_t index = 0; index < 16; index++) blocks[index] = malloc(100000 * (index + 1));
    for (size_t index = 0; index < 16; index++) free(blocks[index]);
}

static void allocate_in_stream(void *stream) {
    for (;; sched_yield()) flockfile(stream), allocate(), funlockfile(stream);
}

static void allocate_in_mutex(void *unused) {
    for ((void)unused;; usleep(10)) lock(), allocate(), unlock();
}

static void flush_all(void *unused) {
    for ((void)unused;; usleep(10)) fflush(NULL);
}

int main(void) {
    thread_start(allocate_in_stream, tmpfile());
    thread_start(allocate_in_mutex, NULL);
    thread_start(flush_all, NULL);
    for (int round = 0; round < 100; round++) {
        pid_t child = fork();
        if (child == 0) allocate(), _exit(fclose(tmpfile()));
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    _exit(0);
}
