//! Threads start, free each other's blocks and exit, while others trim and ask questions.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::catalog::{self, each_of};
use crate::kit::{Client, Face, Filled, Source, Subject, Tally, check_heaps, on_another_thread, reports};

const LANES: usize = 6;
const MAILBOXES: usize = 16;
const MOST_HELD: usize = 600;
/// An allocator that never reuses memory is replaced this often.
const HOARDERS_LIFE: Duration = Duration::from_millis(50);

struct Stress<'a> {
    tally: Tally<'a>,
    /// Blocks on their way to whichever thread looks next. They go in batches, so that few calls are
    /// ordered by these locks, which would hide a race from ThreadSanitizer.
    mailboxes: [Mutex<Vec<Filled>>; MAILBOXES],
    seeds: &'a AtomicU64,
}

fn random_size(random: &mut Rng) -> usize {
    let order = if random.u8(..) < 4 { random.u32(16..=20) } else { random.u32(4..=12) };
    random.usize(1..=1 << order)
}

impl Stress<'_> {
    fn client(&self, random: &mut Rng) -> Client {
        self.tally.subject.through(random.choice(Face::ALL).filter(|face| !face.is_game()).unwrap_or(Face::C))
    }

    /// One thread's life.
    fn work(&self) {
        let random = &mut Rng::with_seed(self.seeds.fetch_add(1, Relaxed));
        let (client, usual_size, mut held) = (self.client(random), random_size(random), Vec::new());
        let steps = 1 << random.u32(2..=13);
        for _ in 0..steps {
            let size = if random.bool() { usual_size } else { random_size(random) };
            let alignment = (random.u8(..) < 16).then(|| 1 << random.u32(..=17));
            let action = if held.len() > MOST_HELD { 0 } else { random.u8(..100) };
            let old = (action < 50 && !held.is_empty()).then(|| held.swap_remove(random.usize(..held.len())));
            match (action, old) {
                (..38, Some(old)) => self.tally.free(client, old),
                (38..47, Some(old)) => {
                    held.push(self.tally.reallocate(client, old, size, alignment).unwrap_or(old))
                }
                (_, Some(old)) => {
                    self.tally.check_answers(client, old, size);
                    held.push(old);
                }
                (99, _) => std::mem::swap(&mut held, &mut self.mailbox(random)),
                _ => held.extend(self.tally.allocate(client, size, alignment)),
            }
        }
        std::mem::swap(&mut held, &mut self.mailbox(random));
        held.into_iter().for_each(|block| self.tally.free(client, block));
    }

    fn mailbox(&self, random: &mut Rng) -> MutexGuard<'_, Vec<Filled>> {
        self.mailboxes[random.usize(..MAILBOXES)].lock().unwrap()
    }

    /// Trims, walks the heaps, reads counters, and asks about addresses whose blocks come and go meanwhile.
    fn observe(&self, random: &mut Rng) {
        let client = self.client(random);
        let seen = self.mailbox(random).clone();
        thread::sleep(Duration::from_micros(200));
        for address in seen.iter().map(|block| block.start + random.usize(..2 * block.size)) {
            assert!(client.block_of(address).is_none_or(|start| start <= address));
            client.size_of(address);
            vtheap::capi::vth_allocator_of(address.pointer());
        }
        let stats = client.stats();
        assert!(stats.live_bytes <= stats.capacity);
        if random.u8(..) < 32 {
            client.trim();
        }
        if random.u8(..) < 16 {
            check_heaps();
        }
    }

    /// Keeps threads coming and going for a time. With all of them gone, the counters must be exact.
    fn round(&self, length: Duration) {
        let end = Instant::now() + length;
        thread::scope(|scope| {
            let lane = || {
                on_another_thread(|| self.work());
                while Instant::now() < end {
                    on_another_thread(|| self.work());
                }
            };
            let lanes = [(); LANES].map(|()| scope.spawn(lane));
            let random = &mut Rng::with_seed(self.seeds.load(Relaxed));
            while !lanes.iter().all(|lane| lane.is_finished()) {
                self.observe(random);
            }
        });
        self.tally.check(self.tally.subject.through(Face::C));
        check_heaps();
        reports::expect_none();
    }
}

/// One allocator's life.
fn live(source: &Source, length: Duration, seeds: &AtomicU64) {
    let subject = Subject::new(source);
    let stress = Stress { tally: Tally::new(&subject), mailboxes: Default::default(), seeds };
    let rounds = length.as_secs() as u32 + 1;
    (0..rounds).for_each(|_| stress.round(length / rounds));
    let left = stress.mailboxes.into_iter().flat_map(|mailbox| mailbox.into_inner().unwrap());
    left.for_each(|block| stress.tally.free(subject.through(Face::C), block));
    subject.finish();
}

/// Shares `VTHEAP_STRESS_SECONDS` among the sources.
fn stress(sources: Vec<Source>) {
    let seconds = Duration::from_secs_f64(catalog::setting("VTHEAP_STRESS_SECONDS", 2.0));
    let share = seconds / sources.len() as u32;
    each_of(sources, |source| {
        let (end, seeds) = (Instant::now() + share, AtomicU64::new(0));
        let life = if source.hoards() { share.min(HOARDERS_LIFE) } else { share };
        live(source, life, &seeds);
        while Instant::now() < end {
            live(source, life, &seeds);
        }
        println!("  {} threads", seeds.into_inner());
    });
}

#[test]
fn heaps_keep_contents_and_counters_under_threads() {
    stress(catalog::heaps());
}

#[test]
fn other_sources_keep_contents_and_counters_under_threads() {
    stress(catalog::others());
}
