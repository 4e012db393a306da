//! The answers of the `DLAllocator` slots that no other face has, for every source in every layout.

use std::collections::BTreeSet;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use vtheap::capi::*;

use crate::catalog::{self, LAYOUTS, each_of};
use crate::kit::{Client, Face, Source, Subject, Tally, call, on_another_thread, slot};
use crate::rules::{free_all, one_of_each_size};

fn in_every_layout(check: impl Fn(&Tally, Client)) {
    catalog::everywhere(|tally, client| {
        if matches!(client.face, Face::Dl(_)) {
            check(tally, client);
        }
    });
}

#[test]
fn an_object_has_a_stable_address_and_readable_words_before_its_table() {
    in_every_layout(|tally, client| {
        let (this, _) = client.object();
        // SAFETY: an object opens with its table's address, and that the words before are readable is under test.
        let words = || unsafe { this.cast::<*const [usize; 2]>().read().sub(1).read_volatile() };
        let before = words();
        free_all(tally, client, one_of_each_size(tally, client));
        assert_eq!((client.object().0, words()), (this, before));
        assert!(
            [0, 4, u32::MAX].map(|unknown| call!(client.vth_as_dl(unknown))).iter().all(|dl| dl.is_null())
        );
    });
}

#[test]
fn a_destructor_that_does_not_delete_does_nothing() {
    in_every_layout(|tally, client| {
        let (blocks, (this, _)) = (one_of_each_size(tally, client), client.object());
        // SAFETY: an object opens with a pointer to the table of its layout.
        unsafe {
            match client.face {
                Face::Dl(VTH_DL_ITANIUM) => (this.cast::<&vth_dl_itanium_vtable>().read().destructor)(this),
                _ => [0, 2].into_iter().for_each(|flags| {
                    assert_eq!((this.cast::<&vth_dl_msvc_vtable>().read().destructor)(this, flags), this);
                }),
            }
        }
        free_all(tally, client, blocks);
    });
}

#[test]
fn ids_are_unique_far_from_the_games_and_settable() {
    let ids = std::sync::Mutex::new(BTreeSet::new());
    each_of(catalog::everything(), |source| {
        let subject = Subject::new(source);
        let clients = LAYOUTS.map(|layout| subject.through(Face::Dl(layout)));
        let answers = || clients.map(|client| slot!(client.get_allocator_id()));
        let (client, id) = (clients[0], answers()[0]);
        assert!(id > 0x10_0000 && ids.lock().unwrap().insert(id), "{id:#x}");
        for id in [0x401, -1, id] {
            assert_eq!(call!(client.vth_set_id(id)), VTH_OK);
            assert_eq!(answers(), [id; 3]);
        }
        subject.finish();
    });
}

#[test]
fn the_constant_slots_give_their_constants() {
    in_every_layout(|tally, client| {
        let (blocks, mut flags) = (one_of_each_size(tally, client), 0);
        assert_eq!(slot!(client.unk0x10()), -1);
        assert_eq!((slot!(client.get_heap_flags(&mut flags)), flags), (&raw mut flags, 0x3B));
        for chosen in [0x7B, 0, 0x3B] {
            assert_eq!(call!(client.vth_set_heap_flags(chosen)), VTH_OK);
            slot!(client.get_heap_flags(&mut flags));
            assert_eq!(flags.cast_unsigned(), chosen);
        }
        slot!(client.unk0x70());
        assert_eq!(slot!(client.unk0xA0()), client.face.is_game());
        assert!(!slot!(client.unk0xB0(ptr::null_mut())));
        free_all(tally, client, blocks);
    });
}

#[test]
fn the_capacity_slots_tell_the_limit_and_what_is_left_of_it() {
    in_every_layout(|tally, client| {
        let (source, blocks) = (&tally.subject.source, one_of_each_size(tally, client));
        let (stats, capacity) = (client.stats(), slot!(client.get_heap_capacity()));
        assert_eq!(capacity, stats.capacity);
        match *source {
            Source::Capped(limit) => assert_eq!(capacity, limit),
            _ if source.contains(|source| matches!(source, Source::Class(..))) => {}
            _ if source.room() == usize::MAX => assert_eq!(capacity, usize::MAX),
            _ => assert!(capacity > source.room() / 4 * 3),
        }
        let expected = match client.face.is_game() {
            true => (capacity - stats.live_bytes, stats.largest_request),
            false => (stats.live_bytes, stats.available_bytes),
        };
        assert_eq!((slot!(client.get_heap_size()), slot!(client.get_heap_backing_capacity())), expected);
        assert!(0 < stats.largest_request && stats.largest_request <= stats.available_bytes);
        assert!(stats.available_bytes <= capacity - stats.live_bytes || !source.knows_sizes());
        free_all(tally, client, blocks);
    });
}

#[test]
fn only_the_game_layout_ignores_the_high_half_of_an_alignment() {
    catalog::everywhere(|tally, client| {
        let (old, noisy) = (tally.allocate(client, 10, None).unwrap(), Some(0xDEAD_BEEF << 32 | 256));
        let (new, moved) = (tally.allocate(client, 10, noisy), tally.reallocate(client, old, 20, noisy));
        assert_eq!([new.is_some(), moved.is_some()], [client.face.is_game(); 2]);
        free_all(tally, client, new.into_iter().chain(moved.or(Some(old))));
    });
}

#[test]
fn get_block_tells_a_game_that_a_block_is_sound() {
    in_every_layout(|tally, client| {
        let blocks = one_of_each_size(tally, client);
        if client.face.is_game() {
            assert!(blocks.iter().all(|block| slot!(client.get_block(block.start.pointer())).is_null()));
        }
        free_all(tally, client, blocks);
    });
}

#[test]
fn the_lock_is_recursive_and_shared_by_the_layouts_and_does_not_stop_allocation() {
    in_every_layout(|tally, client| {
        let (other, entered) = (tally.subject.through(Face::Dl(VTH_DL_ITANIUM)), AtomicBool::new(false));
        let allocate = || free_all(tally, client, one_of_each_size(tally, client));
        slot!(client.lock());
        slot!(client.lock());
        thread::scope(|scope| {
            scope.spawn(|| {
                slot!(other.lock());
                entered.store(true, SeqCst);
                slot!(other.unlock());
            });
            allocate();
            slot!(client.unlock());
            on_another_thread(allocate);
            let entered_early = entered.load(SeqCst);
            slot!(client.unlock());
            assert!(!entered_early);
        });
        assert!(entered.into_inner());
    });
}
