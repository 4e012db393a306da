/* `host DBGHELP PLUGIN`: a game that has loaded a dbghelp.dll of its own before the plugin. */
#include "testing.h"

int main(int argc, char **argv) {
    CHECK(argc == 3);
    void *decoy = plugin_open(argv[1]);
    CHECK(GetModuleHandleA("dbghelp.dll") == decoy && !GetProcAddress(decoy, "SymInitializeW"));
    plugin_function(plugin_open(argv[2]), "leak_on_load")();
    return 0;
}
