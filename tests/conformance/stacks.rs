//! Pairs, takeovers and adapters whose sides lie close together: nested, or sharing one supplier.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use vtheap::capi::*;

use crate::kit::Source::{self, *};
use crate::kit::foreign::{ClassKind, Store, TableKind};
use crate::kit::{Address, Client, Face, Filled, MIB, Subject, from_mt, made, reports};

type Handle = *mut vth_allocator;
type Join = unsafe extern "C" fn(Handle, Handle, *mut Handle) -> vth_status;

fn client(handle: Handle) -> Client {
    Client::new(handle, Face::C)
}

fn join(how: Join, first: Handle, second: Handle) -> Result<Handle, vth_status> {
    // SAFETY: both are live.
    made(|out| unsafe { how(first, second, out) })
}

fn destroy(handles: impl IntoIterator<Item = Handle>) {
    handles.into_iter().for_each(|handle| assert_eq!(client(handle).destroy(), Some(VTH_OK)));
    reports::expect_none();
}

#[track_caller]
fn expect_report(kind: vth_report_kind) {
    assert_eq!(Vec::from_iter(reports::take().iter().map(|report| report.kind)), [kind]);
}

/// Joins two allocators in every way, and gives each one's blocks back through the result.
fn expect_told_apart(one: Handle, other: Handle) {
    for (how, first, second) in [vth_pair_new as Join, vth_takeover_new]
        .into_iter()
        .flat_map(|how| [(how, one, other), (how, other, one)])
    {
        let joined = join(how, first, second).unwrap();
        for (side, size) in [(one, 50), (other, 60), (one, 70_000), (other, 80_000)] {
            let block = client(side).allocate(size, None).unwrap();
            assert_eq!(client(joined).size_of(block), client(side).size_of(block));
            assert_eq!(client(joined).block_of(block + 20), Some(block));
            let moved = client(joined).reallocate(block, size + 100, None).unwrap();
            assert!(client(side).size_of(moved) >= size + 100);
            client(joined).free(moved);
        }
        destroy([joined]);
    }
}

#[test]
fn a_region_heap_is_told_from_the_heap_that_it_lies_in_and_so_is_its_arena() {
    let _turn = reports::listen();
    let region = || RegionIn(Heap.into(), 8 * MIB);
    for source in [region(), Arena(region().into())] {
        let subject = Subject::new(&source);
        let outermost =
            std::iter::successors(Some(&subject), |subject| subject.parts.first()).last().unwrap();
        expect_told_apart(subject.handle(), outermost.handle());
        subject.finish();
    }
}

#[test]
fn two_arenas_with_one_parent_are_told_apart() {
    let _turn = reports::listen();
    let subject = Subject::new(&Arena(Heap.into()));
    // SAFETY: the parent is live.
    let sibling = made(|out| unsafe { vth_arena_new(subject.parts[0].handle(), out) }).unwrap();
    expect_told_apart(subject.handle(), sibling);
    destroy([sibling]);
    subject.finish();
}

#[test]
fn what_cannot_be_told_apart_is_refused_at_any_depth() {
    let _turn = reports::listen();
    let foreign = || Box::new(Class(ClassKind::Honest, VTH_DL_MSVC));
    let deep =
        Subject::new(&Pair(Heap.into(), Arena(ViaDl(ViaMt(Heap.into()).into(), VTH_DL_GAME).into()).into()));
    for beneath in std::iter::successors(deep.parts.last(), |subject| subject.parts.last()) {
        assert_eq!(
            join(vth_pair_new, beneath.handle(), deep.handle()),
            Err(VTH_INDISTINCT),
            "{:?}",
            beneath.source
        );
    }
    let refused = [
        Pair(Takeover(Heap.into(), foreign()).into(), Pair(foreign(), Heap.into()).into()),
        // The table's older blocks would look like the class's.
        Takeover(foreign(), Malloc.into()),
    ];
    for source in refused {
        assert_eq!(Subject::try_new(&source).err(), Some(VTH_INDISTINCT), "{source:?}");
    }
    deep.finish();
}

/// A table with a single block, so that whoever allocates next gets the address that was just freed.
fn one_block_table() -> vth_mt_allocator {
    static mut MEMORY: [u128; 16] = [0; _];
    static TAKEN: AtomicBool = AtomicBool::new(false);
    extern "C" fn alloc(_: *mut c_void, _: usize) -> *mut c_void {
        if TAKEN.swap(true, Relaxed) { ptr::null_mut() } else { (&raw mut MEMORY).cast() }
    }
    extern "C" fn free(_: *mut c_void, _: *mut c_void) {
        assert!(TAKEN.swap(false, Relaxed));
    }
    static TABLE: vth_mt_vtable =
        vth_mt_vtable { alloc: Some(alloc), realloc: None, free: Some(free), deinit: None };
    vth_mt_allocator { vtable: &TABLE, state: ptr::null_mut() }
}

#[test]
fn an_address_that_one_side_freed_may_become_the_other_sides() {
    let _turn = reports::listen();
    let [first, second] = [(); 2].map(|()| from_mt(one_block_table(), false, false).unwrap());
    // SAFETY: the allocator is live.
    let foreign =
        made(|out| unsafe { vth_from_dl(vth_as_dl(second, VTH_DL_MSVC), VTH_DL_MSVC, out) }).unwrap();
    let pairs = [second, foreign].map(|side| join(vth_pair_new, first, side).unwrap());
    let through_pair = pairs.map(|pair| (client(pair), Client::new(pair, Face::Dl2(VTH_DL_MSVC))));
    for (pair, other_side) in through_pair.into_iter().chain([(client(pairs[0]), client(second))]) {
        let block = pair.allocate(32, None).unwrap();
        pair.free(block);
        pair.free(block);
        expect_report(VTH_REPORT_DOUBLE_FREE);
        assert_eq!(other_side.allocate(48, None), Some(block));
        assert_eq!((pair.size_of(block), pair.block_of(block + 1)), (48, Some(block)));
        pair.free(block);
        assert_eq!(pair.counters(), (0, 0));
    }
    destroy(pairs.into_iter().chain([foreign, second, first]));
}

/// Gives a test a takeover of a table, and a block of 100 bytes from before the table was wrapped.
fn with_inherited_block(kind: TableKind, test: impl FnOnce(Client, Filled)) {
    let _turn = reports::listen();
    let subject = Subject::new(&Takeover(Heap.into(), Table(kind).into()));
    // SAFETY: the table is live.
    let start = unsafe { vth_mt_alloc(subject.parts[1].store.as_ref().unwrap().table(kind), 100) };
    test(subject.through(Face::C), Filled::new(Address::of(start), 100, 1));
    subject.finish();
}

#[test]
fn an_inherited_block_is_aligned_and_checked_once_it_has_been_reallocated() {
    with_inherited_block(TableKind::Odd, |takeover, old| {
        let new = takeover.reallocate(old.start, 300, Some(4096)).unwrap();
        old.verify_moved(new, 300);
        assert_eq!((new.0 % 4096, takeover.size_of(new)), (0, 300));
        takeover.free(new + 16);
        expect_report(VTH_REPORT_INTERIOR_POINTER);
        takeover.free(new);
    });
}

/// libER's base class over a table: it allocates and frees, and knows nothing of its blocks.
#[repr(C)]
struct Oblivious {
    vtable: Box<vth_dl_msvc_vtable>,
    table: vth_mt_allocator,
}

impl Oblivious {
    fn over(table: vth_mt_allocator) -> Self {
        unsafe extern "C" fn allocate(this: *mut c_void, size: usize) -> *mut c_void {
            // SAFETY: only an `Oblivious` has this slot.
            unsafe { vth_mt_alloc((*this.cast::<Oblivious>()).table, size) }
        }
        unsafe extern "C" fn deallocate(this: *mut c_void, block: *mut c_void) {
            // SAFETY: as above.
            unsafe { vth_mt_free((*this.cast::<Oblivious>()).table, block) }
        }
        let store = Store::new();
        // SAFETY: an object opens with its table pointer. The slots that are called ignore the object.
        let mut vtable =
            unsafe { **store.class(ClassKind::LibEr, VTH_DL_MSVC).cast::<&vth_dl_msvc_vtable>() };
        vtable.methods = vth_dl_methods { allocate, deallocate, ..vtable.methods };
        Self { vtable: Box::new(vtable), table }
    }
}

/// A block at an address that the adapter has freed is a double free only while nobody else has been given it.
fn expect_only_double_frees_refused(joined: Handle, adapter: Handle) {
    for _ in 0..2 {
        let block = client(adapter).allocate(32, None).unwrap();
        client(joined).free(block);
        client(joined).free(block);
        expect_report(VTH_REPORT_DOUBLE_FREE);
        // SAFETY: the table is static.
        assert_eq!(Address::of(unsafe { vth_mt_alloc(one_block_table(), 48) }), block);
        client(joined).free(block);
        reports::expect_none();
    }
    destroy([joined]);
}

#[test]
fn a_valid_free_goes_through_where_a_table_shares_its_memory_with_one_that_cannot_answer() {
    let _turn = reports::listen();
    let mut object = Oblivious::over(one_block_table());
    let adapter = from_mt(one_block_table(), false, false).unwrap();
    // SAFETY: the object outlives its adapter.
    let class = made(|out| unsafe { vth_from_dl((&raw mut object).cast(), VTH_DL_MSVC, out) }).unwrap();
    let heap = crate::kit::new_heap(|_| ()).unwrap();
    let nested = join(vth_pair_new, heap, adapter).unwrap();
    for (how, first, second) in [
        (vth_takeover_new as Join, adapter, class),
        (vth_pair_new, adapter, class),
        (vth_pair_new, class, adapter),
        (vth_takeover_new, nested, class),
        (vth_takeover_new, heap, adapter),
    ] {
        expect_only_double_frees_refused(join(how, first, second).unwrap(), adapter);
    }
    destroy([nested, heap, class, adapter]);
}

#[test]
fn a_double_free_after_the_quarantine_does_not_reach_a_foreign_allocator() {
    let _turn = reports::listen();
    let foreign = [Class(ClassKind::Honest, VTH_DL_MSVC), Table(TableKind::Plain), Malloc];
    let stacks = |previous: Source| {
        [
            Debug(Retired(Heap.into(), previous.clone().into()).into()),
            Retired(Heap.into(), Debug(previous.into()).into()),
        ]
    };
    for source in foreign.into_iter().chain(crate::catalog::unreliable_classes()).flat_map(stacks) {
        let subject = Subject::new(&source);
        let client = subject.through(Face::C);
        let block = client.allocate(100, None).unwrap();
        client.free(block);
        client.trim();
        client.free(block);
        assert_eq!(client.reallocate(block, 200, None), None);
        assert_eq!(reports::take_kinds(), [VTH_REPORT_DOUBLE_FREE; 2], "{source:?}");
        subject.finish();
    }
}

#[test]
fn a_reallocation_that_a_retired_takeover_refuses_takes_nothing_from_an_arena() {
    let _turn = reports::listen();
    for ours in [Heap, Debug(Heap.into()), Pair(Debug(Heap.into()).into(), Heap.into())] {
        let subject = Subject::new(&Retired(ours.into(), ArenaIn(MIB).into()));
        let [takeover, ours, arena] =
            [&subject, &subject.parts[0], &subject.parts[1]].map(|it| it.through(Face::C));
        let [live, freed] = [(); 2].map(|()| Filled::new(ours.allocate(100, None).unwrap(), 100, 1));
        takeover.free(freed.start);
        assert_eq!(takeover.reallocate(freed.start, 200, None), None);
        expect_report(VTH_REPORT_DOUBLE_FREE);
        assert_eq!(takeover.reallocate(live.start, usize::MAX / 2, None), None);
        assert_eq!(arena.counters(), (0, 0));
        live.verify();
        takeover.free(live.start);
        subject.finish();
    }
}

#[test]
fn an_inherited_block_of_unknown_size_stays_put_if_the_table_has_no_realloc() {
    with_inherited_block(TableKind::NoRealloc, |takeover, old| {
        assert_eq!(takeover.reallocate(old.start, 300, None), None);
        old.verify();
        takeover.free(old.start);
    });
}

#[test]
fn a_retired_takeover_keeps_a_block_that_the_previous_allocator_has_no_room_for() {
    let _turn = reports::listen();
    let subject = Subject::new(&Retired(Heap.into(), Capped(MIB).into()));
    let (takeover, ours) = (subject.through(Face::C), subject.parts[0].through(Face::C));
    let old = Filled::new(ours.allocate(100, None).unwrap(), 100, 1);
    let new = takeover.reallocate(old.start, 2 * MIB, None).unwrap();
    old.verify_moved(new, 2 * MIB);
    assert!(ours.owns(new));
    takeover.free(new);
    subject.finish();
}

#[test]
fn an_adapter_that_owns_one_of_our_tables_waits_for_that_allocators_other_users() {
    let _turn = reports::listen();
    let heap = crate::kit::new_heap(|_| ()).unwrap();
    // SAFETY: the heap is live.
    let [owner, borrower] =
        [true, false].map(|owns| from_mt(unsafe { vth_as_mt(heap) }, owns, true).unwrap());
    let block = client(owner).allocate(10, None).unwrap();
    assert_eq!(client(owner).destroy(), Some(VTH_IN_USE));
    client(owner).free(block);
    destroy([borrower, owner]);
    assert!(vth_allocator_of(block.pointer()).is_null());
}

#[test]
fn a_wrapped_games_counters_are_translated_to_libers_meanings() {
    let _turn = reports::listen();
    let subject = Subject::new(&ViaDl(Region(8 * MIB).into(), VTH_DL_GAME));
    let block = subject.through(Face::C).allocate(MIB, None).unwrap();
    let answers = |subject: &Subject| {
        let stats = subject.through(Face::C).stats();
        [stats.capacity, stats.live_bytes, stats.live_blocks, stats.available_bytes, stats.largest_request]
    };
    assert_eq!(answers(&subject), answers(&subject.parts[0]));
    subject.through(Face::C).free(block);
    subject.finish();
}

#[test]
fn a_debug_allocator_that_is_taken_over_passes_on_blocks_from_before_it() {
    let _turn = reports::listen();
    let subject = Subject::new(&Takeover(Heap.into(), Debug(ArenaIn(MIB).into()).into()));
    let (takeover, arena) = (subject.through(Face::C), subject.parts[1].parts[0].through(Face::C));
    takeover.free(arena.allocate(100, None).unwrap());
    reports::expect_none();
    // The arena cannot tell a wild pointer from those, and need not.
    assert!(subject.source.misuse() == crate::kit::Misuse::Harmless);
    subject.finish();
}
