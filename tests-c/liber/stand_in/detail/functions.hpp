// Calls a function of the game by its name. The stand-in's game has only the lookup.
#pragma once

#include <algorithm>
#include <string_view>

#include <memory/from_allocator.hpp>

LIBERAPI from::DLKR::DLAllocator *game_lookup(const void *address);

namespace liber {
template <std::size_t Size> struct symbol_name {
    char text[Size];
    consteval symbol_name(const char (&name)[Size]) { std::copy_n(name, Size, text); }
};

template <symbol_name Name, class Result> struct function {
    static_assert(std::string_view(Name.text) == "DLKR::DLAllocator::get_dlallocator_of");
    static Result call(const void *address) { return game_lookup(address); }
};
} // namespace liber
