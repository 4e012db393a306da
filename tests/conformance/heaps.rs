//! What heaps promise beyond the common rules: regions, readable freed memory and `vth_allocator_of`.

use vtheap::capi::*;

use crate::catalog::{self, each_face_of, each_of};
use crate::kit::Source::*;
use crate::kit::{Address, Client, Face, Filled, KIB, MIB, Subject, Tally, new_heap, reports};
use crate::rules::{free_all, one_of_each_size};
use crate::untouched::Untouched;

fn region_heap(start: Address, size: usize) -> Result<Client, vth_status> {
    let heap = new_heap(|options| (options.region, options.region_size) = (start.pointer(), size))?;
    Ok(Client::new(heap, Face::C))
}

/// Reads a byte of each page, which faults if the page is gone.
fn read_all(start: Address, size: usize) {
    for offset in (0..size).step_by(4 * KIB).chain([size - 1]) {
        // SAFETY: that this memory is readable is under test.
        unsafe { (start + offset).pointer().cast::<u8>().read_volatile() };
    }
}

fn free_trim_and_read(tally: &Tally, client: Client) {
    let mut blocks = one_of_each_size(tally, client);
    blocks.extend((0..200).map(|_| tally.allocate(client, 2 * KIB, None).unwrap()));
    let long = tally.allocate(client, (tally.subject.source.room() / 4).min(40 * MIB), None).unwrap();
    blocks.push(tally.reallocate(client, long, long.size / 2, None).unwrap());
    free_all(tally, client, blocks.clone());
    client.trim();
    // Heaps share free pages, so another's trim must spare these too.
    Subject::new(&Heap).through(Face::C).trim();
    blocks.iter().chain([&long]).for_each(|block| read_all(block.start, block.size));
}

#[test]
fn freed_memory_stays_readable_on_request_and_in_a_region() {
    each_face_of(
        [Readable, Region(MIB), Region(48 * MIB), RegionIn(Heap.into(), 16 * MIB)],
        free_trim_and_read,
    );
}

#[test]
fn freed_memory_stays_readable_once_a_game_has_had_the_heap_directly_or_through_a_wrapper() {
    let heap = || Box::new(Heap);
    let wrapped = [Debug(heap()), ViaMt(heap()), ViaDl(heap(), VTH_DL_MSVC), Arena(heap())];
    let joined = [Pair, Takeover, Retired].map(|join| join(heap(), heap()));
    each_of([Heap, Capped(16 * MIB)].into_iter().chain(wrapped).chain(joined), |source| {
        for face in [Face::C, Face::Dl2(VTH_DL_GAME)] {
            let subject = Subject::new(source);
            subject.through(Face::Dl(VTH_DL_GAME)).object();
            free_trim_and_read(&Tally::new(&subject), subject.through(face));
            subject.finish();
        }
    });
}

#[test]
fn every_block_lies_in_the_region_or_buffer_and_all_of_that_stays_readable() {
    let lent = |source: &_| matches!(source, Region(_) | RegionIn(..) | ArenaIn(_));
    each_of(catalog::everything().into_iter().filter(lent).chain([ArenaIn(KIB)]), |source| {
        let subject = Subject::new(source);
        let (tally, client) = (Tally::new(&subject), subject.through(Face::C));
        let (start, size) = (subject.lent.unwrap(), source.room());
        let fill =
            |part| std::iter::from_fn(|| tally.allocate(client, size / part, None)).collect::<Vec<_>>();
        let blocks = [fill(3), fill(50), fill(1000)].concat();
        assert!(blocks.iter().all(|block| start <= block.start && block.start + block.size <= start + size));
        assert!(blocks.iter().map(|block| block.size).sum::<usize>() > size / 4 * 3);
        free_all(&tally, client, blocks);
        client.trim();
        read_all(start, size);
        subject.finish();
    });
}

#[test]
fn a_region_of_12_gib_is_not_written_at_creation_and_is_usable_to_its_end() {
    const SIZE: usize = 12 << 30;
    let _turn = reports::listen();
    let memory = Untouched::reserve(SIZE);
    let start = memory.start();
    let client = region_heap(start, SIZE).unwrap();
    let _writable = memory.allow_writes();

    let sizes = [100, 5 << 30, 6 << 30, 1000 * MIB, 100];
    let blocks = sizes.map(|size| client.allocate(size, None).unwrap());
    assert_eq!(client.allocate(100 * MIB, None), None);
    let tails = blocks.map(|block| Filled::new(block + (client.size_of(block) - 100), 100, block.0));
    for (block, tail) in blocks.into_iter().zip(tails) {
        assert!(start <= block && tail.start + tail.size <= start + SIZE);
        assert_eq!(client.block_of(tail.start), Some(block));
        tail.verify();
        client.free(block);
    }
    assert_eq!(client.destroy(), Some(VTH_OK));
}

#[test]
fn a_region_that_cannot_serve_gets_a_status() {
    let _turn = reports::listen();
    let subject = Subject::new(&Region(4 * MIB));
    let mut spare = vec![0u8; 64 * KIB];
    let cases = [
        (Address::of(spare.as_mut_ptr()), spare.len(), VTH_REGION_TOO_SMALL),
        (Address::NULL, MIB, VTH_BAD_REGION),
        (Address(usize::MAX - KIB), MIB, VTH_BAD_REGION),
        (subject.lent.unwrap() + MIB, MIB, VTH_BAD_REGION),
    ];
    for (start, size, status) in cases {
        assert_eq!(region_heap(start, size).err(), Some(status), "{size} bytes at {start:?}");
    }
    subject.finish();
}

#[test]
fn the_allocator_of_an_address_is_the_innermost_heap() {
    each_face_of([RegionIn(RegionIn(Heap.into(), 8 * MIB).into(), 2 * MIB)], |tally, client| {
        let (middle, blocks) = (&tally.subject.parts[0], one_of_each_size(tally, client));
        for block in &blocks {
            assert_eq!(vth_allocator_of(block.start.pointer()), client.handle());
        }
        // Each outer heap sees its own block, in which the region lies.
        for (outer, region) in [(middle, tally.subject.lent), (&middle.parts[0], middle.lent)] {
            let (outer, host) = (outer.through(client.face), Address(region.unwrap().0 - 1));
            assert_eq!(outer.block_of(blocks[0].start), Some(host));
            assert_eq!(vth_allocator_of(host.pointer()), outer.handle());
            outer.free(blocks[0].start);
            outer.free(host);
            assert_eq!(reports::take_kinds(), [VTH_REPORT_INTERIOR_POINTER, VTH_REPORT_IN_USE]);
        }
        free_all(tally, client, blocks);
    });
}

#[test]
fn the_allocator_of_a_block_from_an_arena_or_a_wrapper_is_the_heap_beneath() {
    let heap = || Box::new(Heap);
    each_face_of([Arena(heap()), Debug(heap()), ViaMt(heap()), Takeover(heap(), heap())], |tally, client| {
        let blocks = one_of_each_size(tally, client);
        for block in &blocks {
            assert_eq!(vth_allocator_of(block.start.pointer()), tally.subject.parts[0].handle());
        }
        free_all(tally, client, blocks);
    });
}

#[test]
fn the_largest_alignment_is_honoured() {
    each_of([Heap], |source| {
        let subject = Subject::new(source);
        let (tally, client) = (Tally::new(&subject), subject.through(Face::C));
        free_all(&tally, client, [tally.allocate(client, 100, Some(VTH_MAX_ALIGNMENT)).unwrap()]);
        subject.finish();
    });
}
