#pragma once

#include <memory/from_allocator.hpp>

namespace from::DLSY {
LIBERAPI bool is_system_initialized() noexcept;
}

// Not libER's: starts the stand-in for the game, and gives its allocator.
LIBERAPI from::DLKR::DLAllocator &start_game();
