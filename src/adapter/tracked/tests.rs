//! The index never touches a block, so it can be tried with addresses and sizes that no machine has.

use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::Barrier;

use super::*;

type Record = (usize, usize, u8);

fn record(block: Supplied) -> Record {
    (block.start.addr().get(), block.size, block.tag)
}

fn block((address, size, tag): Record) -> Supplied {
    Supplied { start: NonNull::new(ptr::without_provenance_mut(address)).unwrap(), size, tag }
}

#[test]
fn the_index_agrees_with_a_sorted_map_at_every_tier_boundary() {
    let mut random = fastrand::Rng::with_seed(1);
    let (index, mut live) = (Index::new().unwrap(), BTreeMap::<usize, Record>::new());
    for step in 0..4000 {
        // Blocks crowd round the ends of leaves and branches, with sizes round each power of two.
        let bits = random.u32(1..=(2 + step / 20).min(44));
        let size = ((1usize << bits) + random.usize(0..3) - 1).min(Supplied::LARGEST);
        let centre = random.choice([1usize << 20, 1 << 34, 1 << 46]).unwrap();
        let start = (centre + random.usize(0..4 * size)).saturating_sub(2 * size).max(16) & !15;
        while let Some((_, &old)) =
            live.range(..start + size).next_back().filter(|(_, old)| old.0 + old.1 > start)
        {
            assert_eq!(index.remove(old.0).map(record), live.remove(&old.0));
            assert!(index.tombstone(old.0).is_some() && index.remove(old.0).is_none());
        }
        let new = (start, size, random.u8(..=Supplied::LARGEST_TAG));
        index.insert(block(new), &Reserve::default()).unwrap();
        live.insert(start, new);

        for address in
            [start - 1, start, start + 1, start + random.usize(..size), start + size - 1, start + size]
        {
            let holder = live.range(..=address).next_back().map(|(_, &block)| block);
            assert_eq!(
                index.holding(address).map(record),
                holder.filter(|block| address < block.0 + block.1)
            );
            assert_eq!(index.starting_at(address).map(record), live.get(&address).copied());
        }
    }
    let live = core::cell::RefCell::new(live);
    index.for_each(&mut |block| assert_eq!(live.borrow_mut().remove(&record(block).0), Some(record(block))));
    assert!(live.borrow().is_empty());
}

#[test]
fn the_largest_block_is_found_from_its_last_byte_and_no_address_aliases_it() {
    let (index, largest) = (Index::new().unwrap(), (1 << 41, Supplied::LARGEST, 0));
    index.insert(block(largest), &Reserve::default()).unwrap();
    assert_eq!(index.holding(largest.0 + largest.1 - 1).map(record), Some(largest));
    for alias in (47..64).map(|bit| largest.0 | 1 << bit) {
        assert!(index.holding(alias).is_none() && index.remove(alias).is_none());
        assert!(index.insert(block((alias, 16, 0)), &Reserve::default()).is_none());
    }
}

#[test]
fn counters_are_exact_with_more_threads_than_tallies() {
    const THREADS: usize = 100;
    let (tallies, together) = (Tallies::default(), Barrier::new(THREADS));
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                together.wait();
                (0..1000).for_each(|_| tallies.add(1, 10));
                together.wait();
            });
        }
    });
    tallies.add(-1, -10);
    assert_eq!(tallies.totals(), (THREADS * 1000 - 1, THREADS * 10_000 - 10));
}
