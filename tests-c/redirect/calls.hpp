// The allocation calls of one module, through which another module can make it allocate and free.
#pragma once

#include <malloc.h>

#include <cerrno>
#include <cstring>
#include <new>
#include <string>

#include "testing.h"

// The MSVC-ABI toolchain has only some of the operators.
#ifdef _MSC_VER
#define OPERATOR_FORMS 4
#else
#define OPERATOR_FORMS 12
#endif

struct Calls {
    void *(*allocate)(size_t size);
    void *(*allocate_zeroed)(size_t count, size_t size);
    void *(*resize)(void *block, size_t size);
    void (*release)(void *block);
    size_t (*size_of)(void *block);
    void *(*allocate_aligned)(size_t size, size_t alignment);
    void (*release_aligned)(void *block);
    int *(*error)();
    // Each form of `new`, with a `delete` for it. The odd ones align to `WIDE`.
    void *(*make)(int form, size_t size);
    void (*destroy)(int form, void *block, size_t size);
    std::string (*doubled)(std::string text);
#ifdef _WIN32
    void *(*expand)(void *block, size_t size);
    void *(*resize_aligned)(void *block, size_t size, size_t alignment, size_t offset);
#endif
};

constexpr std::align_val_t WIDE{256};

static void *make_by_form(int form, size_t size) {
    switch (form) {
    case 0: return operator new(size);
    case 1: return operator new(size, WIDE);
    case 2: return operator new[](size);
    case 3: return operator new(size, WIDE);
#if OPERATOR_FORMS > 4
    case 4: return operator new(size);
    case 5: return operator new[](size, WIDE);
    case 6: return operator new[](size);
    case 7: return operator new[](size, WIDE);
    case 8: return operator new(size, std::nothrow);
    case 9: return operator new(size, WIDE, std::nothrow);
    case 10: return operator new[](size, std::nothrow);
    case 11: return operator new[](size, WIDE, std::nothrow);
#endif
    }
    return nullptr;
}

static void destroy_by_form(int form, void *block, size_t size) {
    switch (form) {
    case 0: return operator delete(block);
    case 1: return operator delete(block, WIDE);
    case 2: return operator delete[](block, size);
    case 3: return operator delete(block, size, WIDE);
#if OPERATOR_FORMS > 4
    case 4: return operator delete(block, size);
    case 5: return operator delete[](block, WIDE);
    case 6: return operator delete[](block);
    case 7: return operator delete[](block, size, WIDE);
    case 8: return operator delete(block, std::nothrow);
    case 9: return operator delete(block, WIDE, std::nothrow);
    case 10: return operator delete[](block, std::nothrow);
    case 11: return operator delete[](block, WIDE, std::nothrow);
#endif
    }
}

// Those of the module that includes this file.
static const Calls OWN = {
    [](size_t size) { return malloc(size); },
    [](size_t count, size_t size) { return calloc(count, size); },
    [](void *block, size_t size) { return realloc(block, size); },
    [](void *block) { free(block); },
#ifdef _WIN32
    [](void *block) { return _msize(block); },
    [](size_t size, size_t alignment) { return _aligned_malloc(size, alignment); },
    [](void *block) { _aligned_free(block); },
#else
    [](void *block) { return malloc_usable_size(block); },
    [](size_t size, size_t alignment) { return aligned_alloc(alignment, size); },
    [](void *block) { free(block); },
#endif
    [] { return &errno; },
    make_by_form,
    destroy_by_form,
    [](std::string text) { return text + text; },
#ifdef _WIN32
    [](void *block, size_t size) { return _expand(block, size); },
    [](void *block, size_t size, size_t alignment, size_t offset) {
        return _aligned_offset_realloc(block, size, alignment, offset);
    },
#endif
};
