//! Blocks that a thread has freed into other threads' spans. They go home in batches, and those of one span
//! travel as one chain, so that most such frees touch nothing shared.

use super::block::Block;
use super::class::PerClass;
use super::shelf::{Locked, Parcel, Shelf};
use super::span::{Span, SpanList};
use crate::base::sync::Field;

const PARCELS: usize = 32;
/// Each parcel holds its span up while its thread sleeps, so scattered frees are sent after only this many
/// changes of span within a class.
const MOST_CHANGES: u8 = 4;

/// Used by its cache's thread alone.
pub struct Outbox {
    parcels: [Parcel; PARCELS],
    open: Field<usize>,
    bytes: Field<usize>,
    changes: Field<u8>,
    /// The parcel that each class used last.
    latest: PerClass<Field<u8>>,
}

impl Default for Outbox {
    #[inline(always)]
    fn default() -> Self {
        let parcels = core::array::from_fn(|_| Parcel::default());
        Self {
            parcels,
            open: Field::default(),
            bytes: Field::default(),
            changes: Field::default(),
            latest: PerClass::default(),
        }
    }
}

impl Outbox {
    /// Returns whether it is time to deliver.
    #[inline]
    pub fn add(&self, span: &'static Span, block: Block, most_bytes: usize) -> bool {
        let latest = &self.latest[span.class.get()];
        // Only `open` says which parcels count, since a forked child may inherit an outbox in any state.
        let open = self.open.get().min(PARCELS - 1);
        let parcel = self.parcels[..open].get(usize::from(latest.get()));
        let previous = parcel.and_then(|parcel| parcel.span.get());
        if let Some(parcel) =
            parcel.filter(|_| previous.is_some_and(|previous| core::ptr::eq(previous, span)))
        {
            parcel.add(block);
        } else {
            let changed = previous.is_some_and(|previous| previous.class.get() == span.class.get());
            self.changes.update(|changes| changes + u8::from(changed));
            self.parcels[open].open(span, block);
            latest.set(open as u8);
            self.open.publish(open + 1);
        }
        self.bytes.update(|bytes| bytes + span.block_size.get() as usize);
        self.open.get() == PARCELS || self.changes.get() >= MOST_CHANGES || self.bytes.get() >= most_bytes
    }

    pub fn deliver(&self, emptied: &SpanList) {
        let open = &self.parcels[..self.open.get()];
        self.open.set(0);
        self.bytes.set(0);
        self.changes.set(0);
        deliver(open, emptied);
    }
}

/// Hands parcels to their spans, and lists the spans that this empties.
pub fn deliver(parcels: &[Parcel], emptied: &SpanList) {
    let mut held: Option<Locked> = None;
    for parcel in parcels {
        let Some(span) = parcel.span.get() else { continue };
        // A lock is released before the next is taken.
        // SAFETY: the parcel holds blocks of the span.
        let shelf =
            held.filter(|shelf| shelf.holds(span)).unwrap_or_else(|| unsafe { Shelf::lock_holder(span) });

        shelf.receive(span, parcel).inspect(|span| emptied.push(span));
        held = Some(shelf);
    }
}
