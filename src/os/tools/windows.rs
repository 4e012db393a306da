//! AddressSanitizer is the one tool on Windows. Its runtime is a DLL that takes over the C runtime's `malloc`, and
//! that unwinds by itself.

use core::ffi::{CStr, c_void};
use core::ptr::NonNull;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::SeqCst;

use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};

use super::Tool;
use crate::os::{foreign, quietly};

const RUNTIMES: [&CStr; 2] = [c"clang_rt.asan_dynamic-x86_64.dll", c"clang_rt.asan_dbg_dynamic-x86_64.dll"];
const NAMES: [&CStr; 3] =
    [c"__asan_poison_memory_region", c"__asan_unpoison_memory_region", c"__asan_address_is_poisoned"];
const MALLOC_ALIGNMENT: usize = 16;

/// In the order of `NAMES`, once the tool has been detected.
static FUNCTIONS: [AtomicPtr<()>; 3] = [const { AtomicPtr::new(core::ptr::null_mut()) }; _];

unsafe extern "C" {
    safe fn malloc(size: usize) -> *mut c_void;
    safe fn _aligned_malloc(size: usize, align: usize) -> *mut c_void;
    fn free(block: *mut c_void);
    fn _aligned_free(block: *mut c_void);
}

pub(super) fn detect() -> Option<Tool> {
    // SAFETY: the names are C strings, and the sanitizer's runtime never unloads.
    quietly(|| unsafe {
        let runtime =
            RUNTIMES.iter().find_map(|name| NonNull::new(GetModuleHandleA(name.as_ptr().cast())))?;
        for (name, function) in NAMES.iter().zip(&FUNCTIONS) {
            function.store(GetProcAddress(runtime.as_ptr(), name.as_ptr().cast())? as *mut (), SeqCst);
        }
        Some(Tool::Address)
    })
}

impl Tool {
    fn call(self, function: usize, start: *const u8, size: usize) -> usize {
        // SAFETY: there is a tool, so `detect` has found the functions. Each takes an address, and perhaps a size.
        unsafe { foreign::call(FUNCTIONS[function].load(SeqCst), [start.addr(), size]) }
    }

    pub fn allocate(self, size: usize, align: usize, _caller: fn() -> Option<usize>) -> Option<NonNull<u8>> {
        super::is_within_reach(size + align).then_some(())?;
        let block =
            quietly(|| if align > MALLOC_ALIGNMENT { _aligned_malloc(size, align) } else { malloc(size) });
        NonNull::new(block.cast())
    }

    pub unsafe fn free(self, block: NonNull<u8>, align: usize, _caller: fn() -> Option<usize>) {
        let free = if align > MALLOC_ALIGNMENT { _aligned_free } else { free };
        // SAFETY: the caller gives the block up, and this is the function that goes with its alignment.
        quietly(|| unsafe { free(block.as_ptr().cast()) });
    }

    pub fn is_poisoned(self, address: *const u8) -> Option<bool> {
        Some(self.call(2, address, 0) as u32 != 0)
    }

    pub fn poison(self, start: *const u8, size: usize) {
        self.call(0, start, size);
    }

    pub fn unpoison(self, start: *const u8, size: usize) {
        self.call(1, start, size);
    }

    pub fn unpoison_new(self, start: *const u8, size: usize) {
        self.unpoison(start, size);
    }
}

#[inline(always)]
pub fn acquire<T>(_object: &T) {}

#[inline(always)]
pub fn release<T>(_object: &T) {}

pub fn set_roots(_start: usize, _size: usize, _searched: bool) {}
