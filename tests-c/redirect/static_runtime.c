/* Stands in for the allocator of Microsoft's static runtime, which /MT links into a module and which is not
 * distributed on its own. Like that one, it calls the system's process heap through the module's own imports. */
#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <windows.h>

static void *or_enomem(void *block) {
    if (!block) errno = ENOMEM;
    return block;
}

void *malloc(size_t size) { return or_enomem(HeapAlloc(GetProcessHeap(), 0, size ? size : 1)); }

void *calloc(size_t count, size_t size) {
    if (count && size > SIZE_MAX / count) return or_enomem(NULL);
    return or_enomem(HeapAlloc(GetProcessHeap(), HEAP_ZERO_MEMORY, count && size ? count * size : 1));
}

void free(void *block) {
    /* The debug runtime makes the first call. */
    if (block && !(HeapValidate(GetProcessHeap(), 0, block) && HeapFree(GetProcessHeap(), 0, block))) errno = EINVAL;
}

void *realloc(void *block, size_t size) {
    if (!block) return malloc(size);
    if (size) return or_enomem(HeapReAlloc(GetProcessHeap(), 0, block, size));
    free(block);
    return NULL;
}

size_t _msize(void *block) { return HeapSize(GetProcessHeap(), 0, block); }

void *_expand(void *block, size_t size) {
    return HeapReAlloc(GetProcessHeap(), HEAP_REALLOC_IN_PLACE_ONLY, block, size);
}

static void **outer_of(void *block) { return (void **)((uintptr_t)block & ~(uintptr_t)7) - 1; }

void _aligned_free(void *block) {
    if (block) free(*outer_of(block));
}

void *_aligned_offset_realloc(void *old, size_t size, size_t alignment, size_t offset) {
    if (alignment < 8) alignment = 8;
    size_t overhead = 7 + (-offset & 7) + alignment;
    char *outer = size < SIZE_MAX - overhead ? malloc(size + overhead) : or_enomem(NULL);
    if (!outer) return NULL;
    char *block = (char *)(((uintptr_t)outer + overhead + offset) & -alignment) - offset;
    *outer_of(block) = outer;
    if (old) {
        size_t had = _msize(*outer_of(old)) - (size_t)((char *)old - (char *)*outer_of(old));
        memcpy(block, old, had < size ? had : size);
        _aligned_free(old);
    }
    return block;
}

void *_aligned_malloc(size_t size, size_t alignment) { return _aligned_offset_realloc(NULL, size, alignment, 0); }
