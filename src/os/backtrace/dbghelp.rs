//! Names come from the system's `dbghelp.dll`, which reads PDB files. It is loaded for one question at a
//! time, and by its system path: an import would bind every plugin to whatever old copy a game ships.

use core::arch::asm;
use core::ffi::{CStr, c_void};
use core::{mem, ptr, slice};

use windows_sys::Win32::Foundation::{
    CloseHandle, FreeLibrary, HANDLE, HMODULE, MAX_PATH, WAIT_ABANDONED, WAIT_OBJECT_0,
};
use windows_sys::Win32::System::Diagnostics::Debug::{
    IMAGEHLP_LINEW64, SYMBOL_INFOW, SYMFLAG_EXPORT, SYMOPT_FAIL_CRITICAL_ERRORS, SYMOPT_LOAD_LINES,
    SYMOPT_NO_PROMPTS, SYMOPT_UNDNAME,
};
use windows_sys::Win32::System::LibraryLoader::{
    GetProcAddress, LOAD_LIBRARY_SEARCH_SYSTEM32, LoadLibraryExW,
};
use windows_sys::Win32::System::SystemInformation::GetSystemDirectoryW;
use windows_sys::Win32::System::Threading::{
    CreateMutexA, GetCurrentProcessId, ReleaseMutex, WaitForSingleObject,
};

use super::system::{narrow, widen};
use super::{PathBuffer, Symbol};
use crate::os::{other_threads_are_dead, quietly};

/// Where the module's file is taken to lie, in a session that knows of no other.
const BASE: u64 = 0x1_0000_0000;
/// The mutex's holder may itself be waiting for this thread.
const PATIENCE_MS: u32 = 10_000;
const LONGEST_NAME: usize = 1024;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct Dbghelp {
            $($name: unsafe extern "system" fn($($parameter),*) -> $result,)*
        }

        impl Dbghelp {
            unsafe fn find_in(library: HMODULE) -> Option<Self> {
                // SAFETY: the library is dbghelp, whose functions have these signatures.
                Some(Self {$($name: unsafe {
                    let function = GetProcAddress(library, concat!(stringify!($name), "\0").as_ptr())?;
                    mem::transmute::<unsafe extern "system" fn() -> isize, unsafe extern "system" fn($($parameter),*) -> $result>(function)
                },)*})
            }
        }
    };
}

functions! {
    SymGetOptions() -> u32;
    SymSetOptions(u32) -> u32;
    SymInitializeW(HANDLE, *const u16, i32) -> i32;
    SymCleanup(HANDLE) -> i32;
    SymGetSearchPathW(HANDLE, *mut u16, u32) -> i32;
    SymSetSearchPathW(HANDLE, *const u16) -> i32;
    SymLoadModuleExW(HANDLE, HANDLE, *const u16, *const u16, u64, u32, *const c_void, u32) -> u64;
    SymFromAddrW(HANDLE, u64, *mut u64, *mut SYMBOL_INFOW) -> i32;
    SymGetLineFromAddrW64(HANDLE, u64, *mut u32, *mut IMAGEHLP_LINEW64) -> i32;
    SymAddrIncludeInlineTrace(HANDLE, u64) -> u32;
    SymQueryInlineTrace(HANDLE, u64, u32, u64, u64, *mut u32, *mut u32) -> i32;
    SymFromInlineContextW(HANDLE, u64, u32, *mut u64, *mut SYMBOL_INFOW) -> i32;
    SymGetLineFromInlineContextW(HANDLE, u64, u32, u64, *mut u32, *mut IMAGEHLP_LINEW64) -> i32;
}

#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    fn RtlIsCriticalSectionLocked(section: *const c_void) -> u32;
    fn RtlIsCriticalSectionLockedByThread(section: *const c_void) -> u32;
}

fn loader_lock() -> *const c_void {
    const LOADER_LOCK: usize = 0x110;
    let process: *const *const c_void;
    // SAFETY: gs:0x60 is the address of the process's environment block, which points to the lock.
    unsafe {
        asm!("mov {}, gs:[0x60]", out(reg) process, options(nostack, readonly, preserves_flags));
        *process.byte_add(LOADER_LOCK)
    }
}

/// No library may be loaded under the loader lock. At exit, one that is loaded may have shut down already.
pub fn can_describe() -> bool {
    // SAFETY: the lock lasts as long as the process.
    let is_locked = unsafe { RtlIsCriticalSectionLockedByThread(loader_lock()) } & 1 != 0;
    !is_locked && !other_threads_are_dead()
}

pub fn needs_busy_loader() -> bool {
    // SAFETY: the lock lasts as long as the process.
    unsafe { RtlIsCriticalSectionLocked(loader_lock()) & 1 != 0 }
}

pub fn describe(module: &CStr, offsets: &[usize], found: &mut dyn FnMut(Symbol)) -> Option<()> {
    let mut buffer = [0; MAX_PATH as usize];
    let (system_folder, dbghelp) = system_dbghelp(&mut buffer)?;
    // Windows ships no PDBs. Wine has debug information, but takes a second to read it and leaks megabytes.
    let path = widen(module).filter(|path| !is_inside(system_folder, path))?;
    // SAFETY: the name ends in zero, and the library is used only until it is freed.
    quietly(|| unsafe {
        let library = LoadLibraryExW(dbghelp.as_ptr(), ptr::null_mut(), LOAD_LIBRARY_SEARCH_SYSTEM32);
        (!library.is_null()).then_some(())?;
        let described =
            Dbghelp::find_in(library).and_then(|dbghelp| alone(|| dbghelp.ask(&path, offsets, found)));
        FreeLibrary(library);
        described
    })
}

/// The system's folder, and the path of its dbghelp with a zero after it. A bare name would get any
/// library of that name that is loaded already.
fn system_dbghelp(buffer: &mut [u16]) -> Option<(&[u16], &[u16])> {
    const FILE: &[u8] = b"\\dbghelp.dll\0";
    // SAFETY: the buffer is writable for the length given.
    let length = unsafe { GetSystemDirectoryW(buffer.as_mut_ptr(), buffer.len() as u32) } as usize;
    let path = buffer.get_mut(..length + FILE.len()).filter(|_| length > 0)?;
    path[length..].iter_mut().zip(FILE).for_each(|(to, &from)| *to = from.into());
    Some((&path[..=length], path))
}

fn is_inside(folder: &[u16], path: &[u16]) -> bool {
    let lower = |unit: &u16| u8::try_from(*unit).map_or(*unit, |byte| byte.to_ascii_lowercase().into());
    folder.iter().map(lower).eq(path.iter().take(folder.len()).map(lower))
}

/// dbghelp serves one thread at a time. Every copy of Rust's standard library in a process takes a mutex
/// of this name for it.
fn alone(work: impl FnOnce()) -> Option<()> {
    let mut name = *b"Local\\RustBacktraceMutex00000000\0";
    // SAFETY: the name ends in zero, and the handle is this function's own.
    unsafe {
        for (place, digit) in name.iter_mut().rev().skip(1).take(8).enumerate() {
            *digit = b"0123456789ABCDEF"[GetCurrentProcessId() as usize >> (4 * place) & 15];
        }
        let mutex = CreateMutexA(ptr::null(), 0, name.as_ptr());
        (!mutex.is_null()).then_some(())?;
        let taken = matches!(WaitForSingleObject(mutex, PATIENCE_MS), WAIT_OBJECT_0 | WAIT_ABANDONED);
        if taken {
            work();
            ReleaseMutex(mutex);
        }
        CloseHandle(mutex);
        taken.then_some(())
    }
}

impl Dbghelp {
    /// # Safety
    /// `path` ends in zero, and no other thread is in dbghelp.
    unsafe fn ask(&self, path: &[u16], offsets: &[usize], found: &mut dyn FnMut(Symbol)) {
        // Any unique value names a session. One of our own leaves the host's alone.
        let session = path.as_ptr().cast_mut().cast();
        // SAFETY: every call is made inside the session, with outputs of the types that it takes.
        unsafe {
            let hosts_options = (self.SymGetOptions)();
            (self.SymSetOptions)(
                SYMOPT_LOAD_LINES | SYMOPT_UNDNAME | SYMOPT_FAIL_CRITICAL_ERRORS | SYMOPT_NO_PROMPTS,
            );
            if (self.SymInitializeW)(session, ptr::null(), 0) != 0 {
                self.search_beside(session, path);
                (self.SymLoadModuleExW)(
                    session,
                    ptr::null_mut(),
                    path.as_ptr(),
                    ptr::null(),
                    BASE,
                    0,
                    ptr::null(),
                    0,
                );
                for (index, &offset) in offsets.iter().enumerate() {
                    let (address, mut first, mut frame) = (BASE + offset as u64, 0, 0);
                    let inlined = (self.SymAddrIncludeInlineTrace)(session, address);
                    let traced = inlined > 0
                        && (self.SymQueryInlineTrace)(
                            session, address, 0, address, address, &mut first, &mut frame,
                        ) != 0;
                    for context in (first..first + inlined).filter(|_| traced) {
                        self.look_up(session, address, Some(context), index, found);
                    }
                    self.look_up(session, address, None, index, found);
                }
                (self.SymCleanup)(session);
            }
            (self.SymSetOptions)(hosts_options);
        }
    }

    /// Puts a module's folder before the places that dbghelp searches by itself: the current folder, and
    /// those in `_NT_SYMBOL_PATH`. A plugin that has been installed has its PDB there.
    unsafe fn search_beside(&self, session: HANDLE, module: &[u16]) {
        let mut folders = [0; 2 * size_of::<PathBuffer>()];
        let length = module.iter().rposition(|&unit| unit == b'\\'.into()).map_or(0, |last| last + 1);
        folders[..length].copy_from_slice(&module[..length]);
        folders[length] = b';'.into();
        // The last unit stays zero, whatever dbghelp does with a list that is too long.
        let others = &mut folders[length + 1..2 * size_of::<PathBuffer>() - 1];
        // SAFETY: the session is open, `others` is writable for its length, and the list ends in zero.
        unsafe {
            (self.SymGetSearchPathW)(session, others.as_mut_ptr(), others.len() as u32);
            (self.SymSetSearchPathW)(session, folders.as_ptr());
        }
    }

    /// `context` chooses an inlined function rather than the one that holds the address.
    unsafe fn look_up(
        &self,
        session: HANDLE,
        address: u64,
        context: Option<u32>,
        index: usize,
        found: &mut dyn FnMut(Symbol),
    ) {
        #[repr(C)]
        struct Named(SYMBOL_INFOW, [u16; LONGEST_NAME]);

        let mut named = Named(SYMBOL_INFOW::default(), [0; _]);
        (named.0.SizeOfStruct, named.0.MaxNameLen) = (size_of::<SYMBOL_INFOW>() as u32, LONGEST_NAME as u32);
        let symbol = (&raw mut named).cast::<SYMBOL_INFOW>();
        let mut line =
            IMAGEHLP_LINEW64 { SizeOfStruct: size_of::<IMAGEHLP_LINEW64>() as u32, ..Default::default() };
        let (mut function, mut file) = ([0; LONGEST_NAME], [0; LONGEST_NAME]);
        // SAFETY: the name has the room that is stated, and both strings end in zero.
        unsafe {
            let until_zero = |text: *const u16| {
                slice::from_raw_parts(text, (0..).take_while(|&at| *text.add(at) != 0).count())
            };
            let (has_name, has_line) = match context {
                Some(context) => (
                    (self.SymFromInlineContextW)(session, address, context, &mut 0, symbol) != 0,
                    (self.SymGetLineFromInlineContextW)(session, address, context, 0, &mut 0, &mut line) != 0,
                ),
                None => (
                    (self.SymFromAddrW)(session, address, &mut 0, symbol) != 0,
                    (self.SymGetLineFromAddrW64)(session, address, &mut 0, &mut line) != 0,
                ),
            };
            // Without a PDB, dbghelp names the nearest export, which is some other function.
            if has_name && (has_line || (*symbol).Flags & SYMFLAG_EXPORT == 0) {
                let function = narrow(until_zero((&raw const (*symbol).Name).cast()), &mut function);
                let source =
                    has_line.then(|| (narrow(until_zero(line.FileName), &mut file), line.LineNumber));
                found(Symbol { index, function, source });
            }
        }
    }
}
