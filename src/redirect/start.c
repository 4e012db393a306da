/* The object that vtheap::malloc adds to a module. It redirects the module before any of its constructors runs.
 * It is apart from the library because a linker keeps every constructor in an object that it uses. */
#include "vtheap.h"

typedef void constructor(void);

static void redirect_this_module(void) {
    static const char inside = 0;
    vth_redirect_at_start(&inside);
}

/* Each linker sorts constructors by the names of their sections, and these come before a compiler's own. */
#if defined(_MSC_VER) && !defined(__clang__)
#pragma section(".CRT$XCB", read)
#pragma comment(linker, "/include:vth_first_constructor")
#ifdef __cplusplus
extern "C"
#endif
    __declspec(allocate(".CRT$XCB")) constructor *const vth_first_constructor = redirect_this_module;
#elif defined(_WIN32)
__attribute__((used, section(".CRT$XCB"))) static constructor *const first = redirect_this_module;
#else
__attribute__((used, section(".init_array.00001"))) static constructor *first = redirect_this_module;
#endif
