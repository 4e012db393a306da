// Checks the rarer calls of the module that includes this file, whose allocations must come from `heap`.
#pragma once

#include <cwchar>

#include "rules.hpp"

#ifdef _MSC_VER
extern "C" size_t _aligned_msize(void *, size_t, size_t); // The toolchain's C headers leave it out.
#endif

inline void check_and_free(vth_allocator *heap, void *block, size_t alignment = 16) {
    CHECK(block && vth_allocator_of(block) == heap && is_aligned(block, alignment));
    free(block);
}

#ifndef _WIN32
inline void check_rarer_calls(vth_allocator *heap) {
    const volatile size_t half = SIZE_MAX / 2, odd = 48;
    char *copies[] = {strdup("text"), strndup("text", 2), strndup("text", 100)};
    CHECK(!strcmp(copies[0], "text") && !strcmp(copies[1], "te") && !strcmp(copies[2], "text"));
    for (char *copy : copies) check_and_free(heap, reallocarray(copy, 10, 100));
    CHECK(!reallocarray(nullptr, half, 4) && errno == ENOMEM);
    check_and_free(heap, memalign(odd, 1), 64);
    check_and_free(heap, valloc(1), 4096);
    void *block = pvalloc(1);
    CHECK(malloc_usable_size(block) >= 4096 && !pvalloc(2 * half));
    check_and_free(heap, block, 4096);
    CHECK(posix_memalign(&block, 24, 1) == EINVAL && posix_memalign(&block, 4, 1) == EINVAL);
    CHECK(posix_memalign(&block, 64, half) == ENOMEM && posix_memalign(&block, 64, 1) == 0);
    check_and_free(heap, block, 64);
}
#else
inline void check_rarer_calls([[maybe_unused]] vth_allocator *heap) {
    char *copy = _strdup("text");
    wchar_t *wide = _wcsdup(L"text");
    CHECK(!strcmp(copy, "text") && !wcscmp(wide, L"text") && _msize(wide) == 10 && !_strdup(nullptr));
    check_and_free(heap, copy), check_and_free(heap, wide);

    HANDLE process = GetProcessHeap(), own = HeapCreate(0, 0, 0);
    CHECK(!vth_allocator_of(HeapAlloc(own, 0, 100)) && HeapDestroy(own));
    free(memset(malloc(100), 7, 100));
    char *block = static_cast<char *>(memset(HeapAlloc(process, 0, 90), 7, 90));
    block = static_cast<char *>(HeapReAlloc(process, HEAP_ZERO_MEMORY, block, 100));
    CHECK(vth_allocator_of(block) == heap && is_filled(block, 90, 7) && is_filled(block + 90, 10, 0));
    CHECK(HeapSize(process, 0, block) == 100 && HeapValidate(process, 0, block) && HeapFree(process, 0, block));

#ifdef _MSC_VER // msvcrt.dll lacks these
    block = static_cast<char *>(_recalloc(memset(_recalloc(nullptr, 1, 10), 7, 10), 10, 500));
    CHECK(is_filled(block, 10, 7) && is_filled(block + 10, 4990, 0));
    check_and_free(heap, block);
    for (size_t alignment : {1, 8, 16, 128}) {
        block = static_cast<char *>(memset(_aligned_malloc(10, alignment), 7, 10));
        CHECK(_aligned_msize(block, alignment, 0) == 10);
        block = static_cast<char *>(_aligned_offset_recalloc(block, 10, 500, alignment, 0));
        CHECK(vth_allocator_of(block) == heap && _aligned_msize(block, alignment, 0) == 5000);
        CHECK(is_filled(block, 10, 7) && is_filled(block + 10, 4990, 0) && !_aligned_realloc(block, 0, alignment));
    }
#endif
}
#endif

// An `operator new` that fails calls the handler until there is none, and then throws or gives null.
inline void check_failing_new([[maybe_unused]] const Calls &module) {
#if HAS_CXX_LIBRARY
    static int calls;
    for (int form = 0; form < OPERATOR_FORMS; form++) {
        calls = 0;
        std::set_new_handler([] {
            if (++calls == 3) std::set_new_handler(nullptr);
        });
        auto ask = [&] { return module.make(form, size_t(1) << 60); };
        CHECK((form < 8 ? throws<std::bad_alloc>(ask) : !ask()) && calls == 3);
        std::set_new_handler([] { throw 7; });
        CHECK(form < 8 ? throws<int>(ask) : !ask());
        std::set_new_handler(nullptr);
    }
#endif
}
