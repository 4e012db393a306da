// Passes only if each of the runtime's allocation calls is served by the preloaded heap, and keeps its rules.
// It is linked with the shared library, whose calls the preloaded one replaces too.
#include "../redirect/own_calls.hpp"

extern "C" void *__libc_malloc(size_t);
extern "C" void __libc_free(void *);

int main() {
    Rules rules(vth_default(), OWN, OWN);
    rules.check(), rules.check_misuse();
    check_rarer_calls(vth_default());
    check_failing_new(OWN);
    __libc_free(malloc(1));
    check_and_free(vth_default(), __libc_malloc(1));

    size_t before = mallinfo2().uordblks;
    void *block = malloc(1 << 20);
    CHECK(mallinfo2().uordblks >= before + (1 << 20));
    free(block);
    CHECK(mallinfo2().uordblks == before && malloc_trim(0) == 1 && mallopt(M_ARENA_MAX, 1) == 1);
    char text[200] = "";
    FILE *stream = fmemopen(text, sizeof text, "w");
    CHECK(malloc_info(0, stream) == 0 && malloc_info(1, stream) == -1 && fclose(stream) == 0);
    CHECK(strstr(text, "<malloc version=\"1\">") && strstr(text, "</malloc>"));
}
