// An allocator as the user's own declaration of DLAllocator.
#pragma once

using from::DLKR::DLBackAllocator;
using LibER = from::DLKR::DLAllocator;

template <class Interface> void use_declaration(Interface *dl, vth::ref source) {
    void *block = dl->resize_aligned(dl->allocate(40), 300, 128);
    CHECK(is_aligned(block, 128) && dl->msize(block) == source.usable_size(block) && dl->unused() == -1);
    CHECK(dl->count() == live_blocks(source.get()) && dl->count() > 0);
    dl->deallocate(block);
#if VTH_HAS_RTTI
    CHECK(has_type<Interface>(dl) && !has_type<vth::DLAllocator>(dl));
    CHECK(dynamic_cast<void *>(opaque(dl)) == dl && !dynamic_cast<vth::DLAllocator *>(opaque(dl)));
#endif
}

inline void several_declarations_share_an_allocator(vth::ref source) {
    LibER *first = source.as<LibER>();
    HostAllocator *second = source.as<HostAllocator>();
    DLBackAllocator *derived = source.as<DLBackAllocator, LibER>();
    CHECK(first == vth_as_dl(source.get(), VTH_DL_NATIVE));
    CHECK(first == source.as<LibER>() && second == source.as<HostAllocator>());
    use_declaration(first, source), use_declaration(second, source), use_declaration(derived, source);
#if VTH_HAS_RTTI
    CHECK(dynamic_cast<DLBackAllocator *>(opaque<LibER>(derived)) == derived);
    CHECK(!dynamic_cast<DLBackAllocator *>(opaque(first)));
#endif
}

// Through a pair, so that the `*2` slots differ, and as its second declaration, whose slots are forwarded.
inline void our_declaration_reaches_every_slot() {
    vth::heap first("first", 1 << 24), second("second", 1 << 25);
    vth::pair pair(first, second);
    CHECK(pair.as<LibER>() && vth_set_id(pair.get(), 77) == VTH_OK);
    vth::DLAllocator &dl = *pair.as();
    int flags = 0;
    CHECK(dl.get_allocator_id() == 77 && dl._unk0x10() == -1 && dl.get_heap_flags(flags) == 0x3B);
    dl.lock(), dl._unk0x70(), dl.unlock();
    CHECK(!dl._unk0xA0() && !dl._unk0xB0(nullptr));

    char *one = static_cast<char *>(dl.reallocate(dl.allocate_aligned(1, 64), 100));
    void *two = dl.reallocate2(dl.allocate2_aligned(1, 64), 100);
    void *three = dl.reallocate_aligned(dl.allocate(1), 100, 4096);
    void *four = dl.reallocate2_aligned(dl.allocate2(1), 100, 4096);
    CHECK(first.owns(one) && second.owns(two) && first.owns(three) && second.owns(four));
    CHECK(is_aligned(three, 4096) && is_aligned(four, 4096) && dl.msize(one) >= 100);
    CHECK(dl.check_owned(one + 1) && !dl.check_owned(&flags) && dl.get_block(one + 1) == one);
    vth_stats stats = pair.stats();
    CHECK(dl.get_heap_capacity() == stats.capacity && dl.get_heap_size() == stats.live_bytes);
    CHECK(dl.get_heap_backing_capacity() == stats.available_bytes && dl.get_heap_allocation_count() == 4);
    dl.deallocate(one), dl.deallocate2(two), dl.deallocate(three), dl.deallocate2(four);
}

inline void delete_works_through_any_declaration() {
    vth::heap parent;
    for (bool through_first : {true, false}) {
        vth::arena arena(parent);
        LibER *first = arena.as<LibER>();
        HostAllocator *second = arena.as<HostAllocator>();
        CHECK(arena.allocate(1) && arena.detach());
        through_first ? delete first : delete second;
        CHECK(live_blocks(parent.get()) == 0);
    }
}

inline void an_adapter_holds_on_to_any_declaration() {
    vth::heap heap;
    CHECK(heap.as<LibER>());
    vth::dl_adapter adapter(*heap.as());
    CHECK(heap.destroy() == VTH_IN_USE && adapter.destroy() == VTH_OK);
}

inline void threads_agree_on_each_declaration() {
    struct Asker {
        vth::ref source;
        void *answers[2];
    };
    for (int round = 0; round < 20; round++) {
        vth::heap heap;
        Asker askers[] = {{heap, {}}, {heap, {}}};
        test_thread thread = thread_start(
            [](void *argument) {
                Asker &asker = *static_cast<Asker *>(argument);
                asker.answers[0] = asker.source.as<LibER>(),
                asker.answers[1] = asker.source.as<HostAllocator>();
            },
            &askers[0]);
        askers[1].answers[1] = heap.as<HostAllocator>(), askers[1].answers[0] = heap.as<LibER>();
        thread_join(thread);
        CHECK(!std::memcmp(askers[0].answers, askers[1].answers, sizeof askers[0].answers));
    }
}

inline void a_game_gets_its_own_layout() {
    vth::heap heap("for a game", 1 << 24);
    void *game = heap.for_game();
    CHECK(game == vth_as_dl(heap.get(), VTH_DL_GAME));
    CHECK((*static_cast<vth_dl_msvc_vtable **>(game))->methods.get_heap_size(game) == 1 << 24);
#ifdef _MSC_VER
    CHECK(heap.for_game<LibER>() == game && heap.for_game<HostAllocator>()->size() == 1 << 24);
    use_declaration(heap.for_game<LibER>(), heap);
#endif
    CHECK(heap.destroy() == VTH_OK);
}

#if VTH_HAS_RTTI
inline void the_c_call_checks_its_arguments() {
    vth::heap heap;
    const void *classes[] = {&typeid(LibER), nullptr};
    CHECK(!vth_as_typed_dl(nullptr, VTH_DL_NATIVE, classes, 1, false));
    CHECK(!vth_as_typed_dl(heap.get(), 9, classes, 1, false));
    CHECK(!vth_as_typed_dl(heap.get(), VTH_DL_NATIVE, nullptr, 1, false));
    CHECK(!vth_as_typed_dl(heap.get(), VTH_DL_NATIVE, classes, 0, false));
    CHECK(!vth_as_typed_dl(heap.get(), VTH_DL_NATIVE, classes, 2, false));
#ifndef _MSC_VER
    auto *borrower = static_cast<LibER *>(vth_as_typed_dl(heap.get(), VTH_DL_NATIVE, classes, 1, true));
    CHECK(borrower && &typeid(*borrower) == &typeid(LibER));
#endif
}
#endif

inline void test_interface() {
    several_declarations_share_an_allocator(vth::heap());
    several_declarations_share_an_allocator(vth::arena());
    several_declarations_share_an_allocator(vth::default_heap());
    our_declaration_reaches_every_slot();
    delete_works_through_any_declaration();
    an_adapter_holds_on_to_any_declaration();
    threads_agree_on_each_declaration();
    a_game_gets_its_own_layout();
#if VTH_HAS_RTTI
    the_c_call_checks_its_arguments();
#endif
}
