// Loads three builds of a plugin in turn, at one address and by one path: `versions PATH FIRST SECOND THIRD`.
#include "cases.hpp"

static void copy_file(const char *from, const char *to) {
    remove(to);
    FILE *in = fopen(from, "rb"), *out = fopen(to, "wb");
    CHECK(in && out);
    static char buffer[4096];
    while (size_t count = fread(buffer, 1, sizeof buffer, in)) CHECK(fwrite(buffer, 1, count, out) == count);
    CHECK(fclose(in) == 0 && fclose(out) == 0);
}

NOT_INLINED static void leak_in(const char *path, const char *build, vth_allocator *allocator) {
    copy_file(build, path);
    void *plugin = plugin_open(path);
    reinterpret_cast<void (*)(vth_allocator *)>(plugin_function(plugin, "leak"))(allocator); // @host
    plugin_close(plugin);
}

int main(int, char **argv) {
    vth_allocator *kept = new_heap();
    leak_in(argv[1], argv[2], kept);
    // One call site serves the last two, so their stacks have the same addresses.
    for (volatile int build = 3; build < 5; build = build + 1) {
        vth_allocator *brief = new_heap();
        leak_in(argv[1], argv[build], brief);
        CHECK(vth_destroy(brief) == VTH_LEAK);
    }
    CHECK(vth_destroy(kept) == VTH_LEAK);
}
