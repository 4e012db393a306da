//! A C++ DLAllocator, borrowed. It keeps no records, so every answer is the wrapped object's own.
//!
//! Nothing is called until a caller asks for it, since many such classes leave slots unimplemented.

use core::ffi::c_void;
use core::mem::offset_of;
use core::ptr::NonNull;

use super::returned;
use crate::abi::{
    VTH_DL_GAME, VTH_DL_ITANIUM, vth_dl_itanium_vtable, vth_dl_layout, vth_dl_methods, vth_dl_msvc_vtable,
};
use crate::allocator::{Align, Allocator, Claim, Origin, Route, Routing, Stats, by_default_route};
use crate::base::sync::Field;
use crate::handle::Lease;
use crate::os::foreign;

pub struct DlAdapter {
    object: NonNull<c_void>,
    /// The offset of the methods in its table.
    methods: usize,
    game: bool,
    /// Set if the object is a face of one of our allocators.
    ours: Option<Lease>,
    /// See `knows_its_blocks`. Threads that race write the same values.
    probed: Field<bool>,
    truthful: Field<bool>,
}

// SAFETY: `new` was promised that any thread may call the object.
unsafe impl Send for DlAdapter {}
// SAFETY: as above.
unsafe impl Sync for DlAdapter {}

/// Makes a virtual call. It reads that one slot, afresh, since tables may be short or get patched.
macro_rules! call {
    ($adapter:ident.$slot:ident($($argument:expr),*)) => {{
        let table = $adapter.object.cast::<*const *const ()>().read();
        let method = table.byte_add($adapter.methods + offset_of!(vth_dl_methods, $slot)).read();
        foreign::call(method, [$adapter.object.as_ptr() as usize, $($argument as usize),*])
    }};
}

/// Calls a slot that takes no alignment if 16 will do, since some classes implement no other. Only libER
/// promises that those align to 16, so a game is always told.
macro_rules! call_aligned {
    ($adapter:ident.$plain:ident | $aligned:ident($($argument:expr),*; $align:ident)) => {
        returned(if $align == Align::MIN && !$adapter.game {
            call!($adapter.$plain($($argument),*))
        } else {
            call!($adapter.$aligned($($argument,)* $align.bytes()))
        })
    };
}

impl DlAdapter {
    /// # Safety
    /// `object` is a DLAllocator with this layout, which outlives the adapter. Whichever threads call the
    /// adapter may call it.
    pub unsafe fn new(object: NonNull<c_void>, layout: vth_dl_layout, ours: Option<Lease>) -> Self {
        let methods = match layout {
            VTH_DL_ITANIUM => offset_of!(vth_dl_itanium_vtable, methods),
            _ => offset_of!(vth_dl_msvc_vtable, methods),
        };
        Self {
            object,
            methods,
            game: layout == VTH_DL_GAME,
            ours,
            probed: Field::default(),
            truthful: Field::default(),
        }
    }

    /// Whether a denial by its `check_owned` means anything, since libER's denies every block. One block is
    /// allocated to find out, the first time that it matters.
    fn knows_its_blocks(&self) -> bool {
        if !self.probed.acquire()
            && let Some(block) = self.allocate(1, Align::MIN)
        {
            self.truthful.set(self.owns(block.as_ptr()));
            self.probed.publish(true);
            // SAFETY: nobody has seen the block.
            unsafe { self.deallocate(block.as_ptr()) };
        }
        self.truthful.get()
    }
}

// SAFETY: a DLAllocator promises the same. Size 0, which some of them take for a
// failure or a free, is never passed on.
unsafe impl Routing for DlAdapter {
    #[inline(always)]
    fn allocate_via(&self, route: Route, size: usize, align: Align) -> Option<NonNull<u8>> {
        // SAFETY: the object is live, by the promise made to `new`.
        unsafe {
            if route.second {
                call_aligned!(self.allocate2 | allocate2_aligned(size.max(1); align))
            } else {
                call_aligned!(self.allocate | allocate_aligned(size.max(1); align))
            }
        }
    }

    #[inline(always)]
    unsafe fn reallocate_via(
        &self,
        route: Route,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the object is live, and the caller gives the block up.
        unsafe {
            if route.second {
                call_aligned!(self.reallocate2 | reallocate2_aligned(block.as_ptr(), size.max(1); align))
            } else {
                call_aligned!(self.reallocate | reallocate_aligned(block.as_ptr(), size.max(1); align))
            }
        }
    }

    #[inline(always)]
    unsafe fn deallocate_via(&self, route: Route, block: *mut u8) {
        if !block.is_null() {
            // SAFETY: the object is live, and the caller gives the block up.
            unsafe {
                if route.second { call!(self.deallocate2(block)) } else { call!(self.deallocate(block)) }
            };
        }
    }

    fn claim_via(&self, _: Route, address: *const u8) -> Claim {
        match &self.ours {
            Some(ours) => Route::default().claim(ours.allocator(), address),
            None if !self.owns(address) && self.knows_its_blocks() => Claim::None,
            None => Claim::Possible,
        }
    }
}

// SAFETY: as above.
unsafe impl Allocator for DlAdapter {
    by_default_route!();

    fn size_of(&self, block: *const u8) -> usize {
        // SAFETY: the object is live.
        if block.is_null() { 0 } else { unsafe { call!(self.msize(block)) } }
    }

    /// In a game's table that slot means something else, or is missing.
    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        if self.game || address.is_null() {
            return None;
        }
        // SAFETY: the object is live.
        returned(unsafe { call!(self.get_block(address)) })
    }

    fn owns(&self, address: *const u8) -> bool {
        // SAFETY: the object is live.
        !address.is_null() && unsafe { call!(self.check_owned(address)) } as u8 != 0
    }

    fn in_territory(&self, _address: *const u8) -> bool {
        false
    }

    fn origin(&self) -> Origin<'_> {
        Origin::Foreign(self.ours.as_ref().map(Lease::allocator))
    }

    fn stats(&self) -> Stats {
        // SAFETY: the object is live.
        let [capacity, size, backing, live_blocks] = unsafe {
            [
                call!(self.get_heap_capacity()),
                call!(self.get_heap_size()),
                call!(self.get_heap_backing_capacity()),
                call!(self.get_heap_allocation_count()),
            ]
        };
        let (live_bytes, available_bytes) =
            if self.game { (capacity.saturating_sub(size), size) } else { (size, backing) };
        Stats { capacity, live_bytes, live_blocks, available_bytes, largest_request: backing }
    }
}
