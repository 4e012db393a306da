//! The C runtime's allocator as an mtcore-style table.
//!
//! It stays the runtime's when the module that holds this library is redirected. Only new blocks need a way
//! round for that, since a redirected `realloc` or `free` passes the runtime's blocks on.

use core::ffi::c_void;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::abi::vth_mt_vtable;
use crate::base::sync::Lock;
use crate::os;

pub static MALLOC_TABLE: vth_mt_vtable =
    vth_mt_vtable { alloc: Some(allocate), realloc: Some(reallocate), free: Some(deallocate), deinit: None };

unsafe extern "C" {
    safe fn malloc(size: usize) -> *mut c_void;
    fn realloc(block: *mut c_void, size: usize) -> *mut c_void;
    fn free(block: *mut c_void);
}

type Malloc = unsafe extern "C" fn(size: usize) -> *mut c_void;

static IMPORTED_MALLOC: AtomicUsize = AtomicUsize::new(0);
static HAS_STATIC_RUNTIME: AtomicBool = AtomicBool::new(false);
static ASKING: Lock<()> = Lock::new(());
static ASKING_THREAD: AtomicUsize = AtomicUsize::new(0);

/// Comes before this module's import of `malloc` is redirected.
///
/// # Safety
/// The address is that of the function which the import leads to.
pub unsafe fn bypass_import(malloc: usize) {
    IMPORTED_MALLOC.store(malloc, SeqCst);
}

/// Comes before this module's import of `HeapAlloc` is redirected, which a `/MT` runtime inside it calls.
pub fn bypass_static_runtime() {
    HAS_STATIC_RUNTIME.store(true, SeqCst);
}

/// Whether this thread's call of `HeapAlloc` is for the table, and so must reach the system.
#[inline(always)]
pub fn is_asking_static_runtime() -> bool {
    ASKING_THREAD.load(Relaxed) == os::thread_id()
}

extern "C" fn allocate(_state: *mut c_void, size: usize) -> *mut c_void {
    let size = size.max(1);
    if IMPORTED_MALLOC.load(SeqCst) != 0 {
        // SAFETY: it is the function that `malloc` led to.
        return unsafe { core::mem::transmute::<usize, Malloc>(IMPORTED_MALLOC.load(Relaxed))(size) };
    }
    if !HAS_STATIC_RUNTIME.load(SeqCst) {
        return malloc(size);
    }
    let _one_at_a_time = ASKING.lock();
    ASKING_THREAD.store(os::thread_id(), Relaxed);
    let block = malloc(size);
    ASKING_THREAD.store(0, Relaxed);
    block
}

/// With size 0, `realloc` would free the block and return what means failure.
unsafe extern "C" fn reallocate(state: *mut c_void, block: *mut c_void, size: usize) -> *mut c_void {
    if block.is_null() {
        return allocate(state, size);
    }
    // SAFETY: the caller gives up a block of this table.
    unsafe { realloc(block, size.max(1)) }
}

unsafe extern "C" fn deallocate(_state: *mut c_void, block: *mut c_void) {
    // SAFETY: the caller gives up a block of this table.
    unsafe { free(block) }
}
