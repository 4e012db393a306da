//! The sources that every rule is checked on, and the loop that checks them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use vtheap::capi::{VTH_DL_GAME, VTH_DL_ITANIUM, VTH_DL_MSVC, vth_dl_layout};

use crate::kit::Source::{self, *};
use crate::kit::foreign::{ClassKind, TableKind};
use crate::kit::{Client, Face, MIB, Subject, Tally, reports};

pub const LAYOUTS: [vth_dl_layout; 3] = [VTH_DL_MSVC, VTH_DL_ITANIUM, VTH_DL_GAME];

pub fn heaps() -> Vec<Source> {
    let nested = RegionIn(Heap.into(), 16 * MIB);
    vec![Process, Heap, Readable, Capped(MIB), Capped(16 * MIB), Region(MIB), Region(48 * MIB), nested]
}

pub fn unreliable_classes() -> [Source; 3] {
    let liber = |layout| Class(ClassKind::LibEr, layout);
    [liber(VTH_DL_MSVC), liber(VTH_DL_ITANIUM), Class(ClassKind::Me3, VTH_DL_GAME)]
}

/// Every source but the heaps.
pub fn others() -> Vec<Source> {
    use TableKind::*;
    let honest = |layout| Class(ClassKind::Honest, layout);
    let mut all = vec![Arena(Heap.into()), Arena(Capped(16 * MIB).into()), ArenaIn(MIB), ArenaIn(16 * MIB)];

    all.extend([Malloc, Global]);
    all.extend([Plain, Odd, NoRealloc, AllocOnly, SingleThreaded].map(Table));
    all.extend(LAYOUTS.map(honest));
    all.extend(unreliable_classes());

    // Round trips: ours out and back, and theirs in, out through the other face, and in again.
    all.push(ViaMt(Heap.into()));
    all.extend(LAYOUTS.map(|layout| ViaDl(Heap.into(), layout)));
    all.extend([ViaDl(Table(Odd).into(), VTH_DL_ITANIUM), ViaMt(honest(VTH_DL_MSVC).into())]);
    all.extend([
        ViaDl(honest(VTH_DL_ITANIUM).into(), VTH_DL_MSVC),
        ViaDl(Capped(16 * MIB).into(), VTH_DL_GAME),
    ]);

    let partners = [Heap, Region(16 * MIB), Table(Odd), honest(VTH_DL_ITANIUM)];
    for partner in partners.into_iter().chain(unreliable_classes().into_iter().skip(1)) {
        all.extend([Pair, Takeover, Retired].map(|wrap| wrap(Heap.into(), partner.clone().into())));
    }
    all.push(Pair(honest(VTH_DL_GAME).into(), Heap.into()));
    all.push(Pair(Arena(Heap.into()).into(), Heap.into()));

    let inners =
        [Heap, Capped(16 * MIB), Arena(Heap.into()), Table(Odd), Class(ClassKind::LibEr, VTH_DL_MSVC)];
    all.extend(inners.map(|inner| Debug(inner.into())));
    all.push(Debug(Pair(Heap.into(), Malloc.into()).into()));
    all.push(Arena(Class(ClassKind::Me3, VTH_DL_GAME).into()));
    all.push(RegionIn(Malloc.into(), MIB));
    all
}

pub fn everything() -> Vec<Source> {
    [heaps(), others()].concat()
}

/// Runs a check on each source whose name starts as one in `VTHEAP_SOURCE`, and names all for which it fails.
pub fn each_of(sources: impl IntoIterator<Item = Source>, check: impl Fn(&Source)) {
    if crate::processes::ran_in_own_process() {
        return;
    }
    let _turn = reports::listen();
    let wanted = std::env::var("VTHEAP_SOURCE").unwrap_or_default();
    let fails = |source: &Source| {
        println!("{source:?}");
        reports::take();
        catch_unwind(AssertUnwindSafe(|| check(source))).is_err()
    };
    let chosen = sources
        .into_iter()
        .filter(|source| wanted.split(',').any(|start| format!("{source:?}").starts_with(start)));
    let failed: Vec<_> = chosen.filter(fails).collect();
    assert!(failed.is_empty(), "failed for {failed:?}");
}

/// Runs a check on a new allocator for each source and face. It must free its blocks and take its reports.
pub fn each_face_of(sources: impl IntoIterator<Item = Source>, check: impl Fn(&Tally, Client)) {
    each_of(sources, |source| {
        for face in Face::ALL {
            println!("  {face:?}");
            let subject = Subject::new(source);
            let (tally, client) = (Tally::new(&subject), subject.through(face));
            check(&tally, client);
            tally.check(client);
            subject.finish();
        }
    });
}

pub fn everywhere(check: impl Fn(&Tally, Client)) {
    each_face_of(everything(), check);
}

/// A number from the environment.
pub fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}
