// Must not compile with Microsoft's debug iterators.
#include <vector>
#include <vtheap.hpp>

std::vector<int, vth::game_allocator<int>> numbers;
