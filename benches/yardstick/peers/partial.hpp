// The base of the peers and the floor, which implement only the calls that workloads make.
#pragma once

#include "../harness.hpp"

struct PartialAllocator : Allocator {
    int& get_heap_flags(int& flags) override { return flags = 0x3B; }  // safe from any thread

    // No workload calls these.
    int get_allocator_id() override { std::abort(); }
    int unk0x10() override { std::abort(); }
    size_t get_heap_capacity() override { std::abort(); }
    size_t get_heap_size() override { std::abort(); }
    size_t get_heap_backing_capacity() override { std::abort(); }
    size_t get_heap_allocation_count() override { std::abort(); }
    void* reallocate_aligned(void*, size_t, size_t) override { std::abort(); }
    void unk0x70() override { std::abort(); }
    void* allocate2(size_t) override { std::abort(); }
    void* allocate2_aligned(size_t, size_t) override { std::abort(); }
    void* reallocate2(void*, size_t) override { std::abort(); }
    void* reallocate2_aligned(void*, size_t, size_t) override { std::abort(); }
    void deallocate2(void*) override { std::abort(); }
    bool unk0xA0() override { std::abort(); }
    bool check_owned(void*) override { std::abort(); }
    bool unk0xB0(std::nullptr_t) override { std::abort(); }
    void lock() override { std::abort(); }
    void unlock() override { std::abort(); }
    void* get_block(void*) override { std::abort(); }
};
