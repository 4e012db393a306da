// A plugin that knows nothing of vtheap.
#include "calls.hpp"

PLUGIN_EXPORT const Calls *plugin_calls() { return &OWN; }

// A table of an allocator's functions, as many C libraries have. The second entry is the host's to set.
static void *(*volatile hooks[2])(size_t) = {malloc, malloc};
PLUGIN_EXPORT void *plugin_allocate_by_hook(int index) { return hooks[index](40); }
PLUGIN_EXPORT void plugin_set_hook(void *(*hook)(size_t)) { hooks[1] = hook; }

#if !defined(_WIN32) && defined(COMPARES_FREE)
PLUGIN_EXPORT bool plugin_is_free(void (*function)(void *)) { return function == free; }
#endif
