// The DLAllocator interface, for programs that have no declaration of their own.
#ifndef VTHEAP_DL_ALLOCATOR_HPP
#define VTHEAP_DL_ALLOCATOR_HPP

#include <cstddef>

namespace vth {

/// `vth_dl_methods` in vtheap.h describes each method. Derive from this to write an allocator for
/// `vth::dl_adapter`.
class DLAllocator {
public:
    virtual ~DLAllocator() = default;
    virtual int get_allocator_id() = 0;
    virtual int _unk0x10() { return -1; }
    virtual int &get_heap_flags(int &flags) = 0;
    virtual std::size_t get_heap_capacity() = 0;
    virtual std::size_t get_heap_size() = 0;
    virtual std::size_t get_heap_backing_capacity() = 0;
    virtual std::size_t get_heap_allocation_count() = 0;
    virtual std::size_t msize(void *block) = 0;
    virtual void *allocate(std::size_t size) = 0;
    virtual void *allocate_aligned(std::size_t size, std::size_t alignment) = 0;
    virtual void *reallocate(void *block, std::size_t size) = 0;
    virtual void *reallocate_aligned(void *block, std::size_t size, std::size_t alignment) = 0;
    virtual void deallocate(void *block) = 0;
    virtual void _unk0x70() {}
    virtual void *allocate2(std::size_t size) { return allocate(size); }
    virtual void *allocate2_aligned(std::size_t size, std::size_t alignment) {
        return allocate_aligned(size, alignment);
    }
    virtual void *reallocate2(void *block, std::size_t size) { return reallocate(block, size); }
    virtual void *reallocate2_aligned(void *block, std::size_t size, std::size_t alignment) {
        return reallocate_aligned(block, size, alignment);
    }
    virtual void deallocate2(void *block) { deallocate(block); }
    virtual bool _unk0xA0() { return false; }
    virtual bool check_owned(void *address) = 0;
    virtual bool _unk0xB0(std::nullptr_t) { return false; }
    virtual void lock() = 0;
    virtual void unlock() = 0;
    virtual void *get_block(void *address) = 0;
};

} // namespace vth

#endif
