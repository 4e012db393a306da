// A libER mod, none of whose code includes <vtheap/liber.hpp>.
#include <malloc.h>

#include <dantelion2/system.hpp>
#include <vtheap/ref.hpp>

#include "../cpp/support.hpp"

namespace vth {
vth_allocator *liber_heap() noexcept;
}

static const from::vector<int> made_before_main(100);

#ifdef OWN_OVERRIDE
from::DLKR::DLAllocator &from::DLKR::get_base_allocator() noexcept { abort(); }
#endif

static void containers_and_pointers_are_on_the_heap() {
    vth_allocator *heap = vth::liber_heap();
    {
        from::vector<int> numbers(1000);
        from::unique_ptr<int> pointer = from::make_unique<int>();
        CHECK(vth_allocator_of(numbers.data()) == heap && vth_allocator_of(pointer.get()) == heap);
        CHECK(live_blocks(heap) == 3 && &from::DLKR::get_dlallocator_of(pointer.get()) == numbers.get_allocator().source);
    }
    CHECK(live_blocks(heap) == 1);

    vth_allocator *other;
    CHECK(vth_heap_new(nullptr, &other) == VTH_OK);
    from::unique_ptr<int>(static_cast<int *>(vth_alloc(other, sizeof(int)))).reset();
    CHECK(vth_destroy(other) == VTH_OK);
}

int main() {
    Reports reports;
    CHECK(vth_allocator_of(made_before_main.data()) == vth::liber_heap());
    // These are answers that only the game's layout gives.
    from::DLKR::DLAllocator &base = from::DLKR::get_base_allocator();
    CHECK(base._unk0xA0() && base.get_heap_capacity() == 64 << 20 && base.get_heap_size() > 63 << 20);
    containers_and_pointers_are_on_the_heap();

    // These are the blocks of libER's own base allocator.
    auto release = [](void *block) { from::unique_ptr<char>(static_cast<char *>(block)).reset(); };
    CHECK(gets_blocks_back([] { return _aligned_malloc(100, 16); }, release));

    from::DLKR::DLAllocator &game = start_game();
    containers_and_pointers_are_on_the_heap();
    from::unique_ptr<char> from_game(static_cast<char *>(game.allocate(1)));
    CHECK(game.get_heap_allocation_count() == 1);
    from_game.reset();
    CHECK(game.get_heap_allocation_count() == 0);
}
