use loom::sync::mpsc::channel;
use vtheap_loom::{Block, Model, race, retire_thread, spawn};

/// If the claim released a span, the new block lies in its pages.
fn claim_and_allocate(heap: Model) -> Block {
    heap.claim();
    heap.allocate()
}

fn orphaned<const COUNT: usize>(heap: Model) -> [Block; COUNT] {
    spawn(move || heap.allocate_many()).join().unwrap()
}

/// The last two live blocks of a span whose others are in its bin, which has room for one more.
fn last_two_beside_a_span_bin(heap: Model) -> [Block; 2] {
    let [first, second, freed @ ..] = heap.allocate_many::<6>();
    freed.into_iter().for_each(|block| heap.free(block));
    [first, second]
}

#[test]
fn a_claim_races_a_pop_from_a_local_bin() {
    Model::check(|heap| {
        heap.free(heap.allocate());
        let (mine, theirs) = race(|| heap.allocate(), move || claim_and_allocate(heap));
        heap.finish([mine, theirs]);
    });
}

#[test]
fn a_claim_races_a_push_onto_a_local_bin() {
    Model::check(|heap| {
        let block = heap.allocate();
        race(|| heap.free(block), move || heap.claim());
        heap.finish([]);
    });
}

#[test]
fn a_claim_races_a_push_onto_a_remote_bin() {
    Model::check(|heap| {
        let [first, second] = orphaned(heap);
        heap.free(first);
        race(|| heap.free(second), move || heap.claim());
        heap.finish([]);
    });
}

#[test]
fn a_claim_races_a_push_onto_a_span_bin() {
    Model::check_with_only_span_bins(|heap| {
        let [freed, kept] = last_two_beside_a_span_bin(heap);
        race(|| heap.free(freed), move || heap.claim());
        heap.finish([kept]);
    });
}

#[test]
fn a_sweep_races_a_pop_from_a_local_bin() {
    Model::check(|heap| {
        heap.free(heap.allocate());
        let (block, ()) = race(|| heap.allocate(), heap.prepare_sweep());
        heap.finish([block]);
    });
}

#[test]
fn a_remote_return_races_the_owners_last_free_into_a_span_bin() {
    Model::check_with_only_span_bins(|heap| {
        let [mine, theirs] = last_two_beside_a_span_bin(heap);
        let free_and_allocate = move || {
            heap.free(theirs);
            heap.allocate()
        };
        let ((), reused) = race(|| heap.free(mine), free_and_allocate);
        heap.finish([reused]);
    });
}

#[test]
fn a_span_is_orphaned_while_its_old_owner_frees() {
    Model::check(|heap| {
        let [freed, kept] = heap.allocate_many();
        race(|| heap.free(freed), heap.prepare_sweep());
        heap.finish([kept]);
    });
}

#[test]
fn a_span_is_adopted_while_its_old_owner_frees() {
    Model::check(|heap| {
        let [freed, kept] = heap.allocate_many();
        spawn(heap.prepare_sweep()).join().unwrap();
        let ((), new) = race(|| heap.free(freed), move || heap.allocate());
        heap.finish([kept, new]);
    });
}

#[test]
fn an_allocation_and_a_free_race_to_adopt_an_orphan() {
    Model::check(|heap| {
        // Only a thread that allocates may adopt by freeing.
        let own = heap.allocate();
        let [freed, kept] = orphaned(heap);
        let ((), new) = race(|| heap.free(freed), move || heap.allocate());
        heap.finish([own, kept, new]);
    });
}

/// The span changes lists while its last block is on the way back.
#[test]
fn a_remote_return_races_the_owners_exit() {
    Model::check_with_only_span_bins(|heap| {
        let block = heap.allocate();
        race(retire_thread, move || heap.free(block));
        heap.finish([]);
    });
}

#[test]
fn a_double_free_is_proved_while_the_block_moves_from_a_bin_to_its_span() {
    Model::check(|heap| {
        let [freed, kept] = heap.allocate_many();
        let address = freed.start().addr();
        heap.free(freed);
        race(retire_thread, move || heap.free_again(address));
        heap.finish([kept]);
    });
}

#[test]
fn thread_exit_races_destroy() {
    Model::check(|heap| {
        heap.free(heap.allocate());
        race(retire_thread, move || heap.destroy());
    });
}

/// This thread's cache is second in its bucket, so the way to it leads through the sleeper's.
fn look_up_beside(heap: Model, there: fn(Model, Sleeper) -> Option<Sleeper>) {
    let sleeper = Sleeper::with_a_cache(heap);
    let block = heap.allocate();
    let in_bin = block.start();
    heap.free(block);
    let (cached, sleeper) = race(|| heap.allocate(), move || there(heap, sleeper));
    assert_eq!(cached.start(), in_bin, "the thread lost its cache");
    sleeper.into_iter().for_each(Sleeper::end);
    heap.finish([cached]);
}

#[test]
fn a_cache_lookup_races_an_insertion() {
    Model::check(|heap| {
        look_up_beside(heap, |heap, sleeper| {
            heap.free(heap.allocate());
            Some(sleeper)
        });
    });
}

/// The removed cache is then linked in again for a new thread, behind the one that is being looked for.
#[test]
fn a_cache_lookup_races_a_removal() {
    Model::check(|heap| {
        look_up_beside(heap, |heap, sleeper| {
            sleeper.end();
            heap.free(heap.allocate());
            None
        });
    });
}

#[test]
fn a_purge_races_a_take() {
    Model::check(|heap| {
        heap.free(heap.allocate_large_zeroed());
        let (block, ()) = race(|| heap.allocate_large_zeroed(), move || heap.trim());
        heap.finish([block]);
    });
}

struct Sleeper(loom::sync::mpsc::Sender<()>, loom::thread::JoinHandle<()>);

impl Sleeper {
    fn with_a_cache(heap: Model) -> Self {
        let ((ready, is_ready), (wake, alarm)) = (channel(), channel());
        let thread = spawn(move || {
            heap.free(heap.allocate());
            ready.send(()).unwrap();
            alarm.recv().unwrap();
        });
        is_ready.recv().unwrap();
        Self(wake, thread)
    }

    fn end(self) {
        self.0.send(()).unwrap();
        self.1.join().unwrap();
    }
}

/// The owner's push is refused, but is announced for a moment.
#[test]
fn a_double_free_is_proved_while_the_owner_tries_its_shut_bin() {
    Model::check(|heap| {
        let [freed, other, kept] = heap.allocate_many();
        let address = freed.start().addr();
        heap.free(freed);
        race(|| heap.free(other), move || heap.free_again(address));
        heap.finish([kept]);
    });
}

/// The block links to the last one of another span.
#[test]
fn a_double_free_is_proved_while_the_next_blocks_span_is_released() {
    Model::check(|heap| {
        let [freed, kept @ .., alone] = heap.allocate_many::<9>();
        let address = freed.start().addr();
        heap.free(alone);
        heap.free(freed);
        race(|| heap.claim(), move || heap.free_again(address));
        heap.finish(kept);
    });
}
