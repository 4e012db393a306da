//! A list of live blocks that an allocator must agree with, through whatever calls a string of bytes chooses.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use arbitrary::{Result, Unstructured};

use super::{Address, Client, Face, Filled, KIB, MIB, Source, Subject, Tally, Worker, check_heaps, reports};

/// The model frees blocks rather than hold more than this.
const MOST_BYTES: usize = 96 * MIB;
const MOST_BLOCKS: usize = 20_000;
const MOST_WORKERS: usize = 3;

struct Model<'a> {
    source: &'a Source,
    tally: &'a Tally<'a>,
    input: Unstructured<'a>,
    faces: &'a [Face],
    /// Addresses vary from run to run, so blocks are chosen by their place here.
    blocks: Vec<Filled>,
    ends: BTreeMap<Address, Address>,
    bytes: usize,
    freed: Vec<Address>,
    /// Whether other threads are asleep, each with whatever it has cached.
    has_sleepers: bool,
}

/// A thread's spell of calls.
struct Turn {
    /// `None` for the thread that made the allocator.
    worker: Option<usize>,
    steps: usize,
    then_ends: bool,
}

/// Makes calls on a new allocator until `input` runs out, and destroys it.
pub fn run(subject: Subject, mut input: Unstructured) {
    let with_game = input.ratio(1u8, 4).unwrap();
    let faces: Vec<_> = Face::ALL.into_iter().filter(|face| with_game || !face.is_game()).collect();
    let (source, tally) = (&subject.source, &Tally::new(&subject));
    let (blocks, ends, freed, bytes, has_sleepers) = Default::default();
    let input = Unstructured::new(input.take_rest());
    let model = Model { source, tally, input, faces: &faces, blocks, ends, freed, bytes, has_sleepers };
    let model = Mutex::new(model);
    take_turns(&model);
    let left = model.into_inner().unwrap().blocks;
    left.into_iter().for_each(|block| tally.free(subject.through(Face::C), block));
    subject.finish();
    check_heaps();
}

/// Threads start, sleep, wake and end in any order. One runs at a time, so runs repeat.
fn take_turns(model: &Mutex<Model>) {
    let model = || model.lock().unwrap();
    let next_turn = || model().next_turn().expect("no choice is among nothing");
    thread::scope(|scope| {
        let mut workers: [Option<Worker>; MOST_WORKERS] = Default::default();
        while let Some(turn) = next_turn() {
            model().has_sleepers = turn.worker.is_some() || workers.iter().any(Option::is_some);
            let work = move || model().steps(turn.steps);
            match turn.worker.map(|index| &mut workers[index]) {
                None => work(),
                Some(worker) => {
                    worker.get_or_insert_with(|| Worker::start(scope)).run(work);
                    worker.take_if(|_| turn.then_ends).into_iter().for_each(Worker::end);
                }
            }
            check_heaps();
        }
        workers.into_iter().flatten().for_each(Worker::end);
    });
}

impl Model<'_> {
    fn next_turn(&mut self) -> Result<Option<Turn>> {
        let worker = self.input.choose_index(2 * MOST_WORKERS)?.checked_sub(MOST_WORKERS);
        let (steps, then_ends) = (self.input.int_in_range(1..=60)?, self.input.ratio(1u8, 3)?);
        Ok((!self.input.is_empty()).then_some(Turn { worker, steps, then_ends }))
    }

    fn steps(&mut self, count: usize) {
        for _ in 0..count {
            if self.input.is_empty() {
                break;
            }
            self.step().expect("no choice is among nothing");
        }
    }

    fn step(&mut self) -> Result<()> {
        let client = self.tally.subject.through(*self.input.choose(self.faces)?);
        self.tally.leave_unwritten(self.input.ratio(1u8, 3)?);
        match self.input.int_in_range(0..=97u8)? {
            _ if self.bytes > MOST_BYTES || self.blocks.len() > MOST_BLOCKS => self.free_many(client)?,
            0..25 => self.request().map(|(size, alignment)| self.allocate(client, size, alignment))?,
            25..30 => self.allocate_zeroed(client)?,
            30..33 => self.allocate_many(client)?,
            33..53 => self.reallocate(client)?,
            53..75 => self.pick()?.into_iter().for_each(|index| self.free(client, index)),
            75..78 => self.free_many(client)?,
            78..86 => self.query(client)?,
            86..93 => self.misuse(client)?,
            93..96 => self.ask_too_much(client)?,
            _ => client.trim(),
        }
        reports::expect_none();
        self.tally.check(client);
        Ok(())
    }

    /// Sizes of every order up to 8 MiB, most of them small, and many next to a round number.
    fn size(&mut self) -> Result<usize> {
        let order = *self.input.choose(&[4, 6, 7, 7, 8, 9, 10, 11, 12, 14, 16, 17, 18, 19, 21, 23])?;
        Ok(match self.input.ratio(1u8, 3)? {
            true => (self.input.int_in_range(1..=8usize)? << (order - 3)) + self.input.choose_index(3)? - 1,
            false => self.input.int_in_range(0..=1 << order)?,
        })
    }

    fn request(&mut self) -> Result<(usize, Option<usize>)> {
        let alignment = match self.input.choose_index(8)? {
            0 => Some(self.input.int_in_range(0..=16)?),
            1 => Some(32 << self.input.choose_index(8)?),
            2 => Some(32 << self.input.choose_index(18)?),
            _ => None,
        };
        Ok((self.size()?, alignment))
    }

    /// A live block's index. Recent ones are the likeliest.
    fn pick(&mut self) -> Result<Option<usize>> {
        let reach = *self.input.choose(&[1, 8, MOST_BLOCKS])?;
        let back = self.input.choose_index(reach)?;
        Ok(back.checked_rem(self.blocks.len()).map(|back| self.blocks.len() - 1 - back))
    }

    fn admit(&mut self, block: Filled) {
        let (start, end) = (block.start, block.start + block.size.max(1));
        let neighbour = self.ends.range(..end).next_back();
        assert!(neighbour.is_none_or(|(_, &end)| end <= start), "{start:?}..{end:?} overlaps {neighbour:?}");
        self.ends.insert(start, end);
        self.blocks.push(block);
        self.bytes += block.size;
    }

    fn forget(&mut self, index: usize) -> Filled {
        let block = self.blocks.swap_remove(index);
        self.ends.remove(&block.start);
        self.bytes -= block.size;
        self.freed.push(block.start);
        block
    }

    /// A request may fail only at a limit, and an allocator with one limit of its own must say so.
    fn excuse_failure(&self, client: Client, size: usize, alignment: Option<usize>) {
        assert_ne!(self.source.room(), usize::MAX, "{size} bytes at {alignment:?} failed");
        // An arena leaves each thread the room that it has taken.
        if self.source.is_heap() || matches!(self.source, Source::ArenaIn(_)) && !self.has_sleepers {
            let largest = client.stats().largest_request;
            assert!(alignment.is_some() || size.max(1) > largest, "{size} bytes of {largest} failed");
        }
    }

    fn allocate(&mut self, client: Client, size: usize, alignment: Option<usize>) {
        match self.tally.allocate(client, size, alignment) {
            Some(block) => self.admit(block),
            None => self.excuse_failure(client, size, alignment),
        }
    }

    fn allocate_zeroed(&mut self, client: Client) -> Result<()> {
        let size = self.size()?;
        match client.allocate_zeroed(1, size) {
            Some(start) => {
                Filled::expect_zeroes(start, size);
                self.admit(self.tally.accept(client, start, size, None));
            }
            None => self.excuse_failure(client, size, None),
        }
        Ok(())
    }

    /// Enough blocks of one size to fill caches and spans.
    fn allocate_many(&mut self, client: Client) -> Result<()> {
        let (size, alignment) = self.request()?;
        let most = (4 * MIB / size.max(alignment.unwrap_or(0)).max(1)).clamp(1, 1500);
        for _ in 0..self.input.int_in_range(1..=most)? {
            let before = self.blocks.len();
            self.allocate(client, size, alignment);
            if self.blocks.len() == before {
                break;
            }
        }
        Ok(())
    }

    fn reallocate(&mut self, client: Client) -> Result<()> {
        let (mut size, alignment) = self.request()?;
        let Some(index) = self.pick()? else { return Ok(()) };
        let old = self.blocks[index];
        size = *self.input.choose(&[size, size, old.size + size, old.size.saturating_sub(size)])?;
        old.verify();
        if size == 0 && client.face.layout().is_some() {
            let free = || assert_eq!(client.reallocate(old.start, 0, alignment), None);
            self.tally.free_by(self.forget(index), free);
        } else if let Some(new) = self.tally.reallocate(client, old, size, alignment) {
            self.forget(index);
            self.admit(new);
        } else {
            self.excuse_failure(client, size, alignment);
        }
        Ok(())
    }

    fn free(&mut self, client: Client, index: usize) {
        self.tally.free(client, self.forget(index));
    }

    /// Frees a run of blocks or every few, which empties spans or leaves holes in them.
    fn free_many(&mut self, client: Client) -> Result<()> {
        let (first, stride) = (self.pick()?.unwrap_or(0), *self.input.choose(&[1, 1, 2, 7])?);
        let first = if self.input.ratio(1u8, 3)? { 0 } else { first };
        (first..self.blocks.len()).rev().step_by(stride).for_each(|index| self.free(client, index));
        Ok(())
    }

    fn query(&mut self, client: Client) -> Result<()> {
        let (stranger, offset) =
            (*self.input.choose(&Address::strangers())?, self.input.choose_index(16 * MIB)?);
        let Some(block) = self.pick()?.map(|index| self.blocks[index]) else { return Ok(()) };
        self.tally.check_answers(client, block, offset);
        self.tally.check_disowned(client, stranger);
        // Whatever lies nearby, it is no part of this block.
        for address in [Address(block.start.0 - 1), block.start + block.size.max(1) + offset % (256 * KIB)] {
            let is_inside = client.block_of(address) == Some(block.start);
            assert!(!is_inside || !self.source.knows_sizes(), "{address:?} is outside {block:?}");
        }
        Ok(())
    }

    /// Frees or reallocates what is no live block: a stale, interior, nearby or foreign pointer.
    fn misuse(&mut self, client: Client) -> Result<()> {
        let (kind, distance) = (self.input.choose_index(4)?, self.size()?);
        let (reallocating, live) = (self.input.ratio(1u8, 2)?, self.pick()?.map(|index| self.blocks[index]));
        let address = match kind {
            0 => self.freed.iter().rev().nth(distance % 64).copied(),
            1 => live.map(|block| block.start + distance % block.size.max(1)),
            2 => live.map(|block| block.start + block.size * (1 + distance % 64)),
            _ => Address::strangers().get(distance % 8).copied(),
        };
        if let Some(address) = address.filter(|address| !self.ends.contains_key(address)) {
            self.tally.misuse(client, address, reallocating.then_some(distance));
        }
        live.inspect(Filled::verify);
        Ok(())
    }

    fn ask_too_much(&mut self, client: Client) -> Result<()> {
        let huge = *self.input.choose(&[usize::MAX, usize::MAX / 2 + 1, 1 << 48])? - self.size()?;
        let (size, alignment) = self.request()?;
        let (size, alignment) = *self.input.choose(&[(huge, alignment), (size, Some(48))])?;
        assert_eq!(client.allocate(size, alignment), None);
        if let Some(block) = self.pick()?.map(|index| self.blocks[index]) {
            assert_eq!(client.reallocate(block.start, size, alignment), None);
            block.verify();
        }
        Ok(())
    }
}
