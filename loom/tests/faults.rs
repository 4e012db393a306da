use vtheap_loom::{Model, race};

#[test]
fn destroying_a_heap_with_two_caches_reads_neither_once_it_is_freed() {
    Model::check(|heap| {
        race(|| heap.free(heap.allocate()), move || heap.free(heap.allocate()));
        heap.destroy();
    });
}

/// The owner's push is refused, but it makes the bin's counter odd for a moment.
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
