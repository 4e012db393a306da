// As in libER, one object file has both functions and nothing else that the library needs.
#include <dantelion2/system.hpp>
#include <detail/functions.hpp>

#include "aligned_allocator.hpp"

from::DLKR::DLAllocator &from::DLKR::get_base_allocator() noexcept {
    static AlignedAllocator base;
    return base;
}

from::DLKR::DLAllocator &from::DLKR::get_dlallocator_of(const void *address) noexcept {
    return DLSY::is_system_initialized() ? *game_lookup(address) : get_base_allocator();
}
