//! Changing code and imports on Windows. Each function's contract is on its twin in `linux/`.

mod module;
mod threads;

use core::arch::naked_asm;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

pub use module::{Image, Module};
pub use threads::let_threads_leave;
use windows_sys::Win32::System::Diagnostics::Debug::FlushInstructionCache;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
    GetModuleHandleW,
};
use windows_sys::Win32::System::Memory::{
    GetProcessHeap, HeapLock, HeapUnlock, MEM_COMMIT, MEM_RESERVE, MEMORY_BASIC_INFORMATION,
    PAGE_EXECUTE_READ, PAGE_EXECUTE_READWRITE, PAGE_READWRITE, VirtualAlloc, VirtualProtect, VirtualQuery,
};
use windows_sys::Win32::System::Threading::{FlushProcessWriteBuffers, GetCurrentProcess};

use super::{Address, CRuntime};
use crate::os;

pub const C_RUNTIME: CRuntime = CRuntime::Microsoft;

/// `lea r9`
pub const LOAD_FOURTH_ARGUMENT: [u8; 3] = [0x4C, 0x8D, 0x0D];

#[unsafe(naked)]
pub unsafe extern "C" fn call_r11_with_rax() {
    naked_asm!(
        ".seh_proc {name}",
        "sub rsp, 56",
        ".seh_stackalloc 56",
        ".seh_endprologue",
        "mov r10, [rsp + 96]",
        "mov [rsp + 32], r10",
        "mov [rsp + 40], rax",
        "call r11",
        "add rsp, 56",
        "ret",
        ".seh_endproc",
        name = sym call_r11_with_rax,
    )
}

pub fn process_heap() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { GetProcessHeap() }.addr()
}

pub fn set_errno(_error: i32) {}

pub fn keep_own_module() -> Option<()> {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> i32;
    }
    threads::prepare()?;
    let (flags, mut module) =
        (GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, ptr::null_mut());
    // SAFETY: with the first flag the name is only an address to look up, and a null name means the program.
    let is_program = unsafe {
        GetModuleHandleExW(flags, (&raw const AT_UNLOAD).cast(), &mut module);
        module == GetModuleHandleW(ptr::null())
    };
    // In a DLL the handler belongs to the DLL, and runs after the destructors of all that is made later.
    (is_program || atexit(on_unload) == 0).then_some(())
}

/// Pairs of a word's address and its value. A DLL whose `DllMain` fails is unmapped, whatever holds it.
static AT_UNLOAD: [[AtomicUsize; 2]; 4] = [const { [const { AtomicUsize::new(0) }; 2] }; _];

pub unsafe fn write_at_unload(word: Address, value: usize) {
    let [vacancy, new] = AT_UNLOAD.iter().find(|[word, _]| word.load(Relaxed) == 0).expect("there is room");
    new.store(value, Relaxed);
    vacancy.store(word, Relaxed);
}

extern "C" fn on_unload() {
    for [word, value] in AT_UNLOAD.iter().filter(|_| !os::other_threads_are_dead()) {
        let word = ptr::with_exposed_provenance_mut::<usize>(word.swap(0, Relaxed));
        if !word.is_null() {
            // SAFETY: `write_at_unload` was promised that this write is sound.
            exclusively(|| unsafe {
                while_writable(word.addr(), 8, || {
                    AtomicUsize::from_ptr(word).store(value.load(Relaxed), Relaxed)
                })
            });
        }
    }
}

pub fn exclusively<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    // SAFETY: the process heap is always there, and its lock is released on the thread that took it.
    unsafe {
        (HeapLock(GetProcessHeap()) != 0).then_some(())?;
        let result = work();
        HeapUnlock(GetProcessHeap());
        result
    }
}

pub fn map_at(address: Address, size: usize) -> Option<NonNull<u8>> {
    let wanted = ptr::without_provenance(address);
    // SAFETY: a reservation fails unless its whole range is free.
    NonNull::new(unsafe { VirtualAlloc(wanted, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) }.cast())
}

unsafe fn while_writable(start: Address, size: usize, write: impl FnOnce()) -> Option<()> {
    const ANY_EXECUTE: u32 = 0xF0;
    let (start, mut old) = (ptr::with_exposed_provenance(start), 0);
    let mut region = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: the outputs are writable, and the range never has less access than it had.
    unsafe {
        VirtualQuery(start, &mut region, size_of_val(&region));
        let writable =
            if region.Protect & ANY_EXECUTE != 0 { PAGE_EXECUTE_READWRITE } else { PAGE_READWRITE };
        (VirtualProtect(start, size, writable, &mut old) != 0).then_some(())?;
        write();
        VirtualProtect(start, size, old, &mut old);
    }
    Some(())
}

pub unsafe fn make_executable(start: *mut u8, size: usize) -> Option<()> {
    // SAFETY: the contract is the same.
    (unsafe { VirtualProtect(start.cast(), size, PAGE_EXECUTE_READ, &mut 0) } != 0).then_some(())
}

pub unsafe fn write_code(address: Address, bytes: &[u8]) -> Option<()> {
    // SAFETY: the contract is the same. The last call interrupts every processor that runs this process.
    unsafe {
        while_writable(address, bytes.len(), || super::code::store(address, bytes))?;
        FlushInstructionCache(GetCurrentProcess(), ptr::with_exposed_provenance(address), bytes.len());
        FlushProcessWriteBuffers();
    }
    Some(())
}
