/* Uses the library from before main until the last destructors, on any glibc and however it is linked. */
#include "../testing.h"
#include <gnu/libc-version.h>
#include <vtheap.h>

static void use_a_heap(void *unused) {
    (void)unused;
    vth_allocator *heap;
    CHECK(vth_heap_new(NULL, &heap) == VTH_OK);
    void *block = vth_alloc(heap, 100);
    CHECK(vth_allocator_of(block) == heap);
    vth_free(heap, block);
    CHECK(vth_destroy(heap) == VTH_OK && vth_alloc(vth_default(), 100));
}

__attribute__((constructor(200))) static void first(void) { use_a_heap(NULL); }

__attribute__((destructor(200))) static void last(void) {
    use_a_heap(NULL);
    puts("finished");
}

int main(void) {
    printf("glibc %s\n", gnu_get_libc_version());
    thread_join(thread_start(use_a_heap, NULL));
    return 0;
}
