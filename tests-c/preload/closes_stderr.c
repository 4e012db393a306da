/* Leaks a block, and ends as GNU coreutils do. With an argument, it first puts standard output in the place
 * of each descriptor that it did not open. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../testing.h"

/* The next open descriptor that is none of the standard three, or 0. */
static int next_foreign(int after) {
    for (int descriptor = after + 1; descriptor < 1024; descriptor++) {
        if (fcntl(descriptor, F_GETFD) == FD_CLOEXEC) return descriptor;
    }
    return 0;
}

int main(int count, char **arguments) {
    (void)arguments;
    int status;
    /* A daemon must not keep its caller's pipe open. */
    if (fork() == 0) _exit(next_foreign(2) != 0);
    CHECK(wait(&status) > 0 && status == 0);
    for (int descriptor = 2; count > 1 && (descriptor = next_foreign(descriptor));) dup2(1, descriptor);
    CHECK(malloc(1000));
    return fclose(stderr);
}
