//! The index in which an adapter records its blocks.

use std::ptr::NonNull;

use vtheap_loom::index::{Index, Reserve, Supplied};
use vtheap_loom::{check, race};

/// The index never reads a block, so any address will do. This one starts a granule of each tier that is used.
const START: usize = 1 << 20;

/// It is never dropped, since that would visit more atomics than loom can follow.
fn new_index() -> &'static Index {
    Box::leak(Box::new(Index::new().unwrap()))
}

fn insert(index: &Index, start: usize, size: usize) {
    let block = Supplied { start: NonNull::new(start as *mut u8).unwrap(), size, tag: 0 };
    index.insert(block, &Reserve::default()).unwrap();
}

fn extent(block: Supplied) -> (usize, usize) {
    (block.start.addr().get(), block.size)
}

#[test]
fn two_blocks_that_need_the_same_new_nodes_are_both_recorded() {
    fn model<const SIZE: usize>() {
        let index = new_index();
        race(|| insert(index, START, SIZE), move || insert(index, START + SIZE, SIZE));
        for start in [START, START + SIZE] {
            assert_eq!(index.starting_at(start).map(extent), Some((start, SIZE)));
        }
    }
    check(model::<32>);
    check(model::<2048>);
}

/// A large block's entry has two words, and the next block in its granule takes the same entry.
#[test]
fn a_query_never_mixes_two_blocks_of_one_entry() {
    const BLOCKS: [(usize, usize); 2] = [(START, 2048), (START + 16, 4096)];
    check(|| {
        let index = new_index();
        insert(index, BLOCKS[0].0, BLOCKS[0].1);
        let replace = || {
            assert_eq!(index.remove(START).map(extent), Some(BLOCKS[0]));
            insert(index, BLOCKS[1].0, BLOCKS[1].1);
        };
        let query = move || BLOCKS.map(|(start, _)| index.starting_at(start).map(extent));
        let ((), seen) = race(replace, query);
        assert!(seen.iter().flatten().all(|block| BLOCKS.contains(block)), "{seen:?}");
    });
}
