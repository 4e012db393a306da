//! An arena's lanes, and the per-thread table that holds them.

use std::sync::Arc;

use vtheap_loom::arena::{Arena, Backing};
use vtheap_loom::per_thread::PerThread;
use vtheap_loom::sync::Field;
use vtheap_loom::{Align, Allocator, check, race};

const SHORT: usize = 32;
const LONG: usize = 1040;

/// An arena in a buffer of bytes that no mark has, so that reading an uncleared mark fails.
fn with_arena(body: impl FnOnce(Arc<Arena>, usize)) {
    /// Aligned to a sector, since each run of a model must repeat the last.
    #[derive(Clone)]
    #[repr(align(1024))]
    struct Sector(#[expect(dead_code)] [u8; 1024]);

    let mut buffer = vec![Sector([0xFF; _]); 96];
    let bytes = std::ptr::slice_from_raw_parts_mut(buffer.as_mut_ptr().cast(), size_of_val(&*buffer));
    // SAFETY: the buffer outlives the arena, whose other owner is a thread that `race` joins.
    body(Arc::new(Arena::new(unsafe { Backing::inside(bytes) }.unwrap())), bytes.addr());
}

fn allocate(arena: &Arena, size: usize) -> (usize, usize) {
    (arena.allocate(size, Align::MIN).unwrap().addr().get(), size)
}

#[test]
fn lanes_share_no_block_and_no_mark() {
    check(|| {
        with_arena(|arena, _| {
            let (theirs, fill) = (arena.clone(), |arena: &Arena| [SHORT, LONG].map(|it| allocate(arena, it)));
            let (here, there) = race(|| fill(&arena), move || fill(&theirs));
            let mut blocks = [here, there].concat();
            blocks.sort();
            assert!(blocks.is_sorted_by(|&(start, size), &(next, _)| start + size <= next));
            assert!(blocks.iter().all(|&(start, size)| arena.size_of(start as _) == size));
            let stats = arena.stats();
            assert_eq!((stats.live_blocks, stats.live_bytes), (4, 2 * (SHORT + LONG)));
        })
    });
}

#[test]
fn a_query_sees_a_new_block_whole_or_not_at_all() {
    fn model<const SIZE: usize>() {
        with_arena(|arena, first| {
            let theirs = arena.clone();
            let (block, seen) = race(|| allocate(&arena, SIZE), move || theirs.size_of(first as _));
            assert!(block.0 == first && [0, SIZE].contains(&seen));
        });
    }
    check(model::<SHORT>);
    check(model::<LONG>);
}

#[test]
fn a_block_grows_in_place_only_into_its_own_run() {
    check(|| {
        with_arena(|arena, _| {
            let (block, theirs) = (arena.allocate(SHORT, Align::MIN).unwrap(), arena.clone());
            // SAFETY: the block is live, and only its new address is used afterwards.
            let grow = || unsafe { arena.reallocate(block, 10 * LONG, Align::MIN) }.unwrap().addr().get();
            let (grown, (other, _)) = race(grow, move || allocate(&theirs, SHORT));
            assert!(grown + 10 * LONG <= other || other + SHORT <= grown);
            assert_eq!([grown, other].map(|start| arena.size_of(start as _)), [10 * LONG, SHORT]);
        })
    });
}

/// Three threads want two slots, and so two of them start at the same one.
#[test]
fn a_slot_goes_to_one_thread() {
    type Counts = PerThread<Field<usize>, 2, 2>;
    fn count(counts: &Counts) -> bool {
        counts.claim().inspect(|count| count.update(|count| count + 1)).is_some()
    }
    check(|| {
        let counts = Arc::new(Counts::default());
        let (first, theirs) = (counts.clone(), counts.clone());
        assert!(vtheap_loom::spawn(move || count(&first)).join().unwrap());
        let (here, there) = race(|| count(&counts), move || count(&theirs));
        assert!(here != there && counts.iter().map(Field::get).eq([1, 1]));
    });
}
