/* A plugin that makes no allocation. */
#include "testing.h"

PLUGIN_EXPORT const void *idle_address(void) { return "idle"; }
