// The rest of the library, and the game.
#include <dantelion2/system.hpp>
#include <detail/functions.hpp>

#include "aligned_allocator.hpp"

static AlignedAllocator *game;

from::DLKR::DLAllocator &start_game() { return *(game = new AlignedAllocator); }
from::DLKR::DLAllocator *game_lookup(const void *) { return game; }
bool from::DLSY::is_system_initialized() noexcept { return game != nullptr; }
void from::request_delete(void (*destroy)(void *), void *object) { destroy(object); }
