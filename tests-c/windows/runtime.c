/* Prints whose C runtime DLLs this process has loaded. */
#include "testing.h"
#include <string.h>

/* Wine writes this text after the DOS header of its own DLLs. */
static const char *maker(const char *name) {
    const char *image = (const char *)GetModuleHandleA(name);
    CHECK(image);
    return strcmp(image + sizeof(IMAGE_DOS_HEADER), "Wine builtin DLL") == 0 ? "wine" : "microsoft";
}

static void print_makers(void) { printf("%s %s\n", maker("ucrtbase.dll"), maker("vcruntime140.dll")); }

int main(void) { return !plugin_open("vcruntime140.dll") || atexit(print_makers); }
