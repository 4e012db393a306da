// An allocator on `_aligned_malloc`, which counts its blocks.
#pragma once

#include <malloc.h>

#include <memory/from_allocator.hpp>

struct AlignedAllocator final : from::DLKR::DLAllocator {
    std::size_t blocks = 0;

    int get_allocator_id() override { return 0x401; }
    int &get_heap_flags(int &flags) override { return flags = 0x3B; }
    std::size_t get_heap_capacity() override { return SIZE_MAX; }
    std::size_t get_heap_size() override { return 0; }
    std::size_t get_heap_backing_capacity() override { return SIZE_MAX; }
    std::size_t get_heap_allocation_count() override { return blocks; }
    std::size_t msize(void *) override { return 0; }
    void *allocate(std::size_t size) override { return blocks++, _aligned_malloc(size, 16); }
    void *allocate_aligned(std::size_t size, std::size_t) override { return allocate(size); }
    void *reallocate(void *block, std::size_t size) override { return _aligned_realloc(block, size, 16); }
    void *reallocate_aligned(void *block, std::size_t size, std::size_t) override { return reallocate(block, size); }
    void deallocate(void *block) override { blocks--, _aligned_free(block); }
    bool check_owned(void *) override { return false; }
    void lock() override {}
    void unlock() override {}
    void *get_block(void *) override { return nullptr; }
};
