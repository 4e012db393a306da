//! Changing code and imports on Linux.

mod imports;
mod module;

use core::arch::naked_asm;
use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};

pub use imports::Image;
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
pub use module::Module;

use super::{Address, CRuntime};
use crate::os::{self, ModulePin};

pub const C_RUNTIME: CRuntime = CRuntime::Glibc;

/// `lea rcx`
pub const LOAD_FOURTH_ARGUMENT: [u8; 3] = [0x48, 0x8D, 0x0D];
const PAGE: usize = 4096;

/// Calls the function in `r11` with its own five arguments, and `rax` as the sixth.
#[unsafe(naked)]
pub unsafe extern "C" fn call_r11_with_rax() {
    naked_asm!("mov r9, rax", "jmp r11")
}

/// The handle of the system's heap that the C runtimes draw on. Linux has none.
pub fn process_heap() -> usize {
    0
}

/// Sets the `errno` that every module shares. On Windows each runtime has its own, so this does nothing.
pub fn set_errno(error: c_int) {
    os::system::set_last_error(error);
}

/// Keeps this copy of the library loaded until the process ends.
pub fn keep_own_module() -> Option<()> {
    ModulePin::new().map(core::mem::forget)
}

/// Runs `work` under a lock that every copy of the library shares. It must not call the loader.
pub fn exclusively<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    unsafe extern "C" fn run(_: *mut libc::dl_phdr_info, _: usize, work: *mut c_void) -> c_int {
        // SAFETY: it is the reference that is passed below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        1 // which ends the walk
    }
    let (mut work, mut result) = (Some(work), None);
    let mut once: &mut dyn FnMut() = &mut || result = work.take().and_then(|work| work());
    // SAFETY: `run` gets what it expects. The loader holds its list's lock meanwhile.
    unsafe { libc::dl_iterate_phdr(Some(run), (&raw mut once).cast()) };
    result
}

/// Zeroed, writable memory at exactly this address, if nothing is there.
pub fn map_at(address: Address, size: usize) -> Option<NonNull<u8>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the address is only a hint, so no mapping is replaced, and one that lands elsewhere is unused.
    unsafe {
        let start =
            libc::mmap(ptr::without_provenance_mut(address), size, PROT_READ | PROT_WRITE, flags, -1, 0);
        if start.addr() != address && start != libc::MAP_FAILED {
            libc::munmap(start, size);
        }
        NonNull::new(start.cast()).filter(|_| start.addr() == address)
    }
}

/// # Safety
/// The range is mapped, and nothing needs an access that it loses.
#[inline(never)]
unsafe fn protect(start: Address, size: usize, protection: c_int) -> Option<()> {
    let page = ptr::with_exposed_provenance_mut(start & !(PAGE - 1));
    // SAFETY: the contract is the same.
    (unsafe { libc::mprotect(page, start % PAGE + size, protection) } == 0).then_some(())
}

/// Calls `write` while the range is writable. Taking that access away again interrupts every processor that
/// runs this process, so each of them sees the change before this returns.
///
/// # Safety
/// The range has this protection, and the caller is inside [`exclusively`].
unsafe fn while_writable(start: Address, size: usize, protection: c_int, write: impl FnOnce()) -> Option<()> {
    // SAFETY: the range never has less access than it had.
    unsafe {
        protect(start, size, protection | PROT_WRITE)?;
        write();
        protect(start, size, protection);
    }
    Some(())
}

/// # Safety
/// The range is the caller's mapping, which it writes no more.
pub unsafe fn make_executable(start: *mut u8, size: usize) -> Option<()> {
    // SAFETY: the contract is the same.
    unsafe { protect(start.expose_provenance(), size, PROT_READ | PROT_EXEC) }
}

/// Changes a module's code. Two bytes change in one step.
///
/// # Safety
/// Any thread may run the old code or the new, and the caller is inside [`exclusively`].
#[inline(never)]
pub unsafe fn write_code(address: Address, bytes: &[u8]) -> Option<()> {
    // SAFETY: the contract is the same.
    unsafe {
        while_writable(address, bytes.len(), PROT_READ | PROT_EXEC, || super::code::store(address, bytes))
    }
}

/// Waits until each other thread has left the few instructions for which `is_inside` holds, none of which
/// blocks. Returns false if it cannot tell. It calls no allocator.
pub fn let_threads_leave(_is_inside: &dyn Fn(Address) -> bool) -> bool {
    const PATIENCE_MILLISECONDS: u64 = 10_000;
    os::let_other_threads_move_on(PATIENCE_MILLISECONDS)
}

/// Has a word of sealed code changed if this module is unloaded in spite of [`keep_own_module`].
///
/// # Safety
/// As for [`write_code`].
pub unsafe fn write_at_unload(_word: Address, _value: usize) {}
