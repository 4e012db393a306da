//! An mtcore-style table: called directly, and as a supplier.
//!
//! A table may return any address, so each request is padded until an aligned block fits. The block's tag
//! is its distance from that address.

use core::cell::UnsafeCell;
use core::ptr::NonNull;

use super::tracked::{Supplied, Supplier};
use super::{TableLock, returned};
use crate::abi::status::{Error, VTH_DEINIT_REFUSED, VTH_IN_USE, VTH_NO_ALLOC, VTH_OK, vth_status};
use crate::abi::{vth_mt_allocator, vth_mt_vtable};
use crate::allocator::{Align, Allocator};
use crate::base::report::{self, VTH_REPORT_DEINIT_FAILED};
use crate::handle::Lease;
use crate::os::foreign;

type Memory = Option<NonNull<u8>>;

/// A copy of a table, with mtcore's defaults for its missing entries.
pub struct MtTable {
    functions: vth_mt_vtable,
    state: usize,
}

impl MtTable {
    /// # Safety
    /// The table is null, or its functions may be called with its state for as long as the result is used.
    #[inline]
    pub unsafe fn new(mt: vth_mt_allocator) -> Result<Self, Error> {
        // SAFETY: the table is null or readable.
        let functions = *unsafe { mt.vtable.as_ref() }.ok_or(Error(VTH_NO_ALLOC))?;
        Ok(Self { functions, state: mt.state as usize })
    }

    #[inline(always)]
    pub fn alloc(&self, size: usize) -> Memory {
        // SAFETY: `new` was promised that this may be called.
        returned(unsafe { foreign::call(self.functions.alloc? as _, [self.state, size]) })
    }

    /// # Safety
    /// The table takes `memory`, and on success the caller uses it no more.
    pub unsafe fn realloc(&self, memory: *mut u8, size: usize) -> Memory {
        // SAFETY: the contract is the same.
        returned(unsafe { foreign::call(self.functions.realloc? as _, [self.state, memory as usize, size]) })
    }

    /// # Safety
    /// `memory` came from the table, and the caller uses it no more.
    #[inline(always)]
    pub unsafe fn free(&self, memory: NonNull<u8>) {
        if let Some(free) = self.functions.free {
            // SAFETY: the contract is the same.
            unsafe { foreign::call(free as _, [self.state, memory.as_ptr() as usize]) };
        }
    }

    /// # Safety
    /// Nothing uses the table or its memory any more.
    pub unsafe fn deinit(&self) -> Result<(), Error> {
        let Some(deinit) = self.functions.deinit else { return Ok(()) };
        // SAFETY: the contract is the same.
        match unsafe { foreign::call(deinit as _, [self.state]) } as vth_status {
            VTH_OK => Ok(()),
            status => Err(Error(status)),
        }
    }
}

/// The tag of a block whose distance is too long for one. It is in the padding's last word instead.
const FAR: u8 = Supplied::LARGEST_TAG;

pub struct TableSupplier {
    table: MtTable,
    owns: bool,
    pub(super) lock: Option<TableLock>,
    /// Set if the table is a face of one of our allocators. Only `close` changes it.
    ours: UnsafeCell<Option<Lease>>,
}

// SAFETY: any thread may call the table, under the lock if it needs one.
unsafe impl Send for TableSupplier {}
// SAFETY: as above, and `close` runs alone.
unsafe impl Sync for TableSupplier {}

impl TableSupplier {
    /// # Safety
    /// Any thread may call the table, and if it is `thread_safe`, several at once.
    pub unsafe fn new(
        table: MtTable,
        owns: bool,
        thread_safe: bool,
        ours: Option<Lease>,
    ) -> Result<Self, Error> {
        table.functions.alloc.ok_or(Error(VTH_NO_ALLOC))?;
        Ok(Self { table, owns, lock: (!thread_safe).then(TableLock::default), ours: ours.into() })
    }

    #[inline(always)]
    fn with_table<T>(&self, call: impl FnOnce(&MtTable) -> T) -> T {
        match &self.lock {
            None => call(&self.table),
            Some(lock) => lock.around(move || call(&self.table)),
        }
    }

    fn lease(&self) -> Option<&Lease> {
        // SAFETY: nothing changes it while a call is in flight.
        unsafe { (*self.ours.get()).as_ref() }
    }
}

#[inline(always)]
fn padding(memory: NonNull<u8>, align: Align) -> usize {
    memory.addr().get().wrapping_neg() & (align.bytes() - 1)
}

/// # Safety
/// `memory` is writable for `padding + size` bytes.
#[inline(always)]
unsafe fn place(memory: NonNull<u8>, padding: usize, size: usize) -> Supplied {
    // SAFETY: a far block has more than a word of padding, and is aligned for one.
    unsafe {
        let start = memory.add(padding);
        if padding >= FAR.into() {
            start.cast::<usize>().sub(1).write(padding);
        }
        Supplied { start, size, tag: padding.min(FAR.into()) as u8 }
    }
}

/// What the table returned for a block.
///
/// # Safety
/// The block is live.
#[inline(always)]
unsafe fn memory_of(block: Supplied) -> NonNull<u8> {
    // A branch, unlike a subtraction, lets the processor start on the table's `free` before the tag arrives.
    if block.tag == 0 {
        return block.start;
    }
    core::hint::cold_path();
    // SAFETY: this undoes `place`.
    unsafe {
        block.start.sub(if block.tag == FAR {
            block.start.cast::<usize>().sub(1).read()
        } else {
            block.tag.into()
        })
    }
}

// SAFETY: each block lies, aligned, inside memory that the table gave for it alone.
unsafe impl Supplier for TableSupplier {
    const NAME: &str = "the adapter of an mt table";
    const INHERITS: bool = true;

    #[inline(always)]
    fn allocate(&self, size: usize, align: Align) -> Option<Supplied> {
        let memory = self.with_table(move |table| table.alloc(size + align.bytes() - 1))?;
        // SAFETY: the request allowed for the longest padding.
        Some(unsafe { place(memory, padding(memory, align), size) })
    }

    unsafe fn resize(&self, old: Supplied, size: usize, align: Align) -> Option<Supplied> {
        // SAFETY: the block is live. The request allows for the old padding and for the new one.
        unsafe {
            let memory = memory_of(old);
            let old_padding = old.start.offset_from_unsigned(memory);
            if old_padding >= align.bytes() {
                return None;
            }
            let memory = self.with_table(|table| table.realloc(memory.as_ptr(), size + align.bytes() - 1))?;
            let new_padding = padding(memory, align);
            if new_padding != old_padding {
                memory.add(old_padding).copy_to(memory.add(new_padding), old.size.min(size));
            }
            Some(place(memory, new_padding, size))
        }
    }

    #[inline(always)]
    unsafe fn free(&self, block: Supplied) {
        // SAFETY: the block is live, and the caller gives it up.
        unsafe {
            let memory = memory_of(block);
            self.with_table(move |table| table.free(memory));
        }
    }

    fn source(&self) -> Option<&dyn Allocator> {
        self.lease().map(Lease::allocator)
    }

    /// `deinit` would refuse, and by then the adapter would be gone.
    fn in_use(&self) -> bool {
        self.owns && self.lease().is_some_and(Lease::has_other_users)
    }

    unsafe fn close(&self) -> Result<(), Error> {
        // SAFETY: no other call is in flight, and none follows.
        let (ours, result) = unsafe {
            let ours = (*self.ours.get()).take().is_some();
            (ours, if self.owns { self.table.deinit() } else { Ok(()) })
        };
        let Err(Error(status)) = result else { return Ok(()) };
        // `delete` cannot return it. Our own allocators report all else for themselves.
        if !ours || status == VTH_IN_USE {
            let text = format_args!("the deinit of an mt table failed with status {status}");
            report::send(VTH_REPORT_DEINIT_FAILED, core::ptr::null(), text);
        }
        // `VTH_IN_USE` would tell the caller that the adapter still exists.
        Err(Error(if status == VTH_IN_USE { VTH_DEINIT_REFUSED } else { status }))
    }
}
