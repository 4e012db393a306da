// Instantiates each template, for warnings stricter than the tests' own code is held to.
#include <vtheap.hpp>
#include <vtheap/global_new.hpp>

#include "declarations.hpp"

using VTable = mtcore::Allocator<vth_status>::VTable;

template class vth::basic_allocator<int, VTH_DL_NATIVE>;
#if !defined(_ITERATOR_DEBUG_LEVEL) || _ITERATOR_DEBUG_LEVEL == 0
template class vth::basic_allocator<int, VTH_DL_GAME>;
#endif
template class vth::heap_object<>;

struct User : vth::heap_object<> {
    vth::heap member;
};

vth_status same(vth_status status);

vth_status same(vth_status status) {
    vth::heap heap;
    vth::unique_ptr<vth::DLAllocator> polymorphic(heap.as(), vth::deleter<vth::DLAllocator>(heap));
    vth::make_unique<const int>(heap, 1), vth::make_unique<int[]>(heap, 2),
        vth::make_shared<const int>(heap, 3);
    vth::mt_allocator<VTable> mt = vth::give_as_mt<VTable, same>(vth::heap());
    vth::mt_adapter::adopt<same>(mt.vtable, mt.state);
    return status;
}
