/* Makes a process one whose policy forbids memory that is both writable and executable, as SELinux may. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int mprotect(void *start, size_t size, int protection) {
    if (!(protection & PROT_WRITE && protection & PROT_EXEC)) return (int)syscall(SYS_mprotect, start, size, protection);
    errno = EACCES;
    return -1;
}
