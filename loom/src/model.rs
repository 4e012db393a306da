//! Runs a model, and checks every block that passes through its heap.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use loom::cell::UnsafeCell;
use loom::thread::JoinHandle;

use crate::allocator::{Align, Allocator};
use crate::base::{records, report, sync};
use crate::heap::{self, Heap};
use crate::os;

/// loom remembers only the last access to an atomic, so one side's load can hide the other's from the store
/// that follows it. Starting with each side in turn finds those schedules too.
static NEW_THREAD_STARTS: AtomicBool = AtomicBool::new(false);

/// Runs `body` for each schedule of its [`race`] with up to `LOOM_MAX_PREEMPTIONS` preemptions, or else 2.
pub fn check(body: impl Fn() + Copy + Send + Sync + 'static) {
    static HEAPS_STATICS: Mutex<()> = Mutex::new(());
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let _alone = HEAPS_STATICS.lock().expect("no earlier model has failed");
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.expect_explicit_explore = true;
    builder.max_branches = 100_000;
    for new_thread_starts in [false, true] {
        NEW_THREAD_STARTS.store(new_thread_starts, Relaxed);
        builder.check(move || {
            RUNS.fetch_add(1, Relaxed);
            os::begin_run();
            start(body).join().unwrap();
        });
    }
    let runs = RUNS.swap(0, Relaxed);
    println!("{runs} schedules");
    assert!(runs > 2, "the two sides share nothing");
}

/// A thread with room for a cache on its stack.
fn start<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 17).spawn(body).unwrap()
}

/// A thread that gives up its caches as it ends.
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    start(|| {
        let result = body();
        heap::retire_thread();
        result
    })
}

/// Runs `here` while a new thread runs `there` and ends. What comes before and after has one schedule.
pub fn race<A, B: Send + 'static>(
    here: impl FnOnce() -> A,
    there: impl FnOnce() -> B + Send + 'static,
) -> (A, B) {
    sync::atomic::scheduled(|| {
        loom::explore();
        let other = spawn(there);
        if NEW_THREAD_STARTS.load(Relaxed) {
            loom::thread::yield_now();
        }
        let results = (here(), other.join().unwrap());
        loom::stop_exploring();
        results
    })
}

/// A live block.
pub struct Block(usize);

/// Whether each address is live, and a stand-in for the memory there.
#[derive(Default)]
struct Shadow {
    unused: Vec<UnsafeCell<bool>>,
    is_live: BTreeMap<usize, UnsafeCell<bool>>,
}

thread_local! {
    static SHADOW: RefCell<Shadow> = RefCell::default();
}

impl Block {
    /// loom fails this unless the address's last holder is done with it in every sense of the memory model.
    fn set_live(&self, live: bool) {
        SHADOW.with_borrow_mut(|Shadow { unused, is_live }| {
            let cell = is_live.entry(self.0).or_insert_with(|| unused.pop().unwrap());
            // SAFETY: loom has checked that no other access overlaps.
            let was_live = cell.with_mut(|is_live| unsafe { is_live.replace(live) });
            assert_ne!(was_live, live, "a live block was handed out");
        });
    }

    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// A heap whose small blocks have one size, an eighth of a span.
#[derive(Clone, Copy)]
pub struct Model(&'static Heap);

impl Model {
    const SMALL: usize = 1 << 10;
    const LARGE: usize = 264 << 10;
    /// What the holder of a block keeps in it, past the words that a free block uses.
    const CONTENTS: (usize, u8) = (16, 0xA5);

    /// `body` must end with [`Model::finish`] or [`Model::destroy`].
    pub fn check(body: fn(Self)) {
        Self::check_with_capacity(None, body);
    }

    /// The capacity is too small for local and remote bins, so each free goes to its span or that span's bin.
    pub fn check_with_only_span_bins(body: fn(Self)) {
        Self::check_with_capacity(NonZero::new(32 * Self::SMALL), body);
    }

    fn check_with_capacity(capacity: Option<NonZero<usize>>, body: fn(Self)) {
        check(move || {
            let unused = (0..32).map(|_| UnsafeCell::new(false)).collect();
            SHADOW.set(Shadow { unused, ..Shadow::default() });
            let options = heap::Options { capacity, ..heap::Options::default() };
            let source = heap::Source::new(&options).unwrap();
            // SAFETY: the record lasts until `records::unload`, and by then no thread has a cache.
            unsafe {
                let heap = records::new(|| Heap::new(source, &options)).unwrap().as_ref();
                heap.settle(NonNull::dangling().as_ptr());
                body(Self(heap));
                heap::retire_thread();
                heap::unload();
                records::unload();
            }
        });
    }

    fn hold(start: Option<NonNull<u8>>) -> Block {
        let block = Block(start.unwrap().as_ptr().expose_provenance());
        block.set_live(true);
        // SAFETY: the block is live, and longer than this.
        unsafe { block.start().add(Self::CONTENTS.0).write(Self::CONTENTS.1) };
        block
    }

    pub fn allocate(self) -> Block {
        Self::hold(self.0.allocate(Self::SMALL, Align::MIN))
    }

    pub fn allocate_many<const COUNT: usize>(self) -> [Block; COUNT] {
        [(); COUNT].map(|()| self.allocate())
    }

    pub fn allocate_large_zeroed(self) -> Block {
        let start = self.0.allocate_zeroed(Self::LARGE, Align::MIN);
        // SAFETY: as in `hold`.
        assert_eq!(unsafe { start.unwrap().add(Self::CONTENTS.0).read() }, 0);
        Self::hold(start)
    }

    pub fn free(self, block: Block) {
        // SAFETY: the block is live, and is given up.
        unsafe {
            assert_eq!(
                block.start().add(Self::CONTENTS.0).read(),
                Self::CONTENTS.1,
                "a live block was purged"
            );
            block.set_live(false);
            self.0.deallocate(block.start());
        }
    }

    /// Frees a block that is free already, and checks that the heap refuses.
    pub fn free_again(self, address: usize) {
        unsafe extern "C" fn note(report: *const report::vth_report, kind: *mut c_void) {
            // SAFETY: the context is the variable below.
            unsafe { *kind.cast() = (*report).kind };
        }
        let mut kind = 0;
        // SAFETY: the handler is removed before its context goes, and the heap checks the block.
        unsafe {
            report::set_handler(Some(note), (&raw mut kind).cast());
            self.0.deallocate(Block(address).start());
            report::set_handler(None, std::ptr::null_mut());
        }
        assert_eq!(report::VTH_REPORT_DOUBLE_FREE, kind, "a double free went through");
    }

    /// Empties and shuts every thread's bins.
    pub fn claim(self) {
        self.0.reclaim();
    }

    /// A call that brings on the periodic sweep, which takes idle threads' bins and spans without waiting for
    /// a call that is under way.
    pub fn prepare_sweep(self) -> impl FnOnce() + Send {
        let block = self.allocate_large_zeroed();
        move || {
            os::let_time_pass();
            self.free(block);
        }
    }

    pub fn trim(self) {
        self.0.trim();
    }

    /// Once the other threads have ended: frees the last blocks, and checks that no span is stranded.
    pub fn finish(self, blocks: impl IntoIterator<Item = Block>) {
        let blocks: Vec<_> = blocks.into_iter().collect();
        heap::check_heaps();
        assert_eq!(self.0.stats().live_blocks, blocks.len());
        blocks.into_iter().for_each(|block| self.free(block));
        self.claim();
        let used: Vec<_> = SHADOW.with_borrow(|shadow| shadow.is_live.keys().copied().collect());
        assert!(used.into_iter().all(|start| !self.0.owns(Block(start).start())), "a span was stranded");
        self.destroy();
    }

    /// No call may be in flight or follow, but threads may be ending.
    pub fn destroy(self) {
        // SAFETY: each model keeps that rule, and `records` catches one that does not.
        unsafe {
            self.0.dispose().unwrap();
            records::free(NonNull::from(self.0));
        }
    }
}
