//! Each function's contract is on its twin in `linux.rs`.

use core::ffi::{CStr, c_void};
use core::{mem, ptr, slice};

use windows_sys::Win32::Foundation::{
    CloseHandle, GENERIC_READ, GENERIC_WRITE, HANDLE, INVALID_HANDLE_VALUE,
};
use windows_sys::Win32::Storage::FileSystem::{
    CREATE_ALWAYS, CreateFileW, FILE_ATTRIBUTE_NORMAL, FILE_SHARE_DELETE, FILE_SHARE_READ, OPEN_EXISTING,
    ReadFile, WriteFile,
};
use windows_sys::Win32::System::Diagnostics::Debug::{
    CONTEXT, IMAGE_FILE_DLL, IMAGE_NT_HEADERS64, IMAGE_RUNTIME_FUNCTION_ENTRY, KNONVOLATILE_CONTEXT_POINTERS,
    RtlLookupFunctionEntry, RtlVirtualUnwind,
};
use windows_sys::Win32::System::Environment::{GetCurrentDirectoryW, GetEnvironmentVariableW};
use windows_sys::Win32::System::SystemServices::IMAGE_DOS_HEADER;
use windows_sys::Win32::System::WindowsProgramming::LDR_DATA_TABLE_ENTRY;

use super::rule::{Base, Registers, Rule};
use super::{Identity, PathBuffer, fingerprint};
use crate::os::quietly;

pub struct Module<'a>(&'a LDR_DATA_TABLE_ENTRY);

#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    fn LdrFindEntryForAddress(address: *const c_void, entry: *mut *const LDR_DATA_TABLE_ENTRY) -> i32;
}

impl Module<'_> {
    /// Unlike `GetModuleFileNameW` under Wine, this does not wait for the loader lock, whose holder may be
    /// waiting for this thread.
    pub unsafe fn at(address: usize) -> Option<Self> {
        let mut entry = ptr::null();
        // SAFETY: an entry that is found lasts as long as the module.
        unsafe {
            (LdrFindEntryForAddress(ptr::without_provenance(address), &mut entry) == 0).then(|| Self(&*entry))
        }
    }

    pub fn base(&self) -> usize {
        self.0.DllBase.addr()
    }

    fn wide_path(&self) -> &[u16] {
        // SAFETY: the name lasts as long as the module.
        unsafe {
            slice::from_raw_parts(self.0.FullDllName.Buffer, usize::from(self.0.FullDllName.Length) / 2)
        }
    }

    pub fn path<'a>(&'a self, buffer: &'a mut PathBuffer) -> &'a [u8] {
        narrow(self.wide_path(), buffer)
    }

    fn headers(&self) -> &IMAGE_NT_HEADERS64 {
        let start = self.0.DllBase;
        // SAFETY: the loader has checked the headers, and mapped them at the base.
        unsafe { &*start.byte_offset((*start.cast::<IMAGE_DOS_HEADER>()).e_lfanew as isize).cast() }
    }

    pub(super) fn is_permanent(&self) -> bool {
        let needed = [LdrFindEntryForAddress as *const (), CloseHandle as *const (), narrow as *const ()];
        let size = self.headers().OptionalHeader.SizeOfImage as usize;
        self.headers().FileHeader.Characteristics & IMAGE_FILE_DLL == 0
            || needed.iter().any(|function| function.addr().wrapping_sub(self.base()) < size)
    }

    pub fn identity(&self) -> Identity {
        let build = Some(build_of(self.headers()));
        Identity { fingerprint: fingerprint((self.base(), build, self.wide_path())), build, is_exact: true }
    }

    fn function_entry(&self, address: usize) -> Option<&IMAGE_RUNTIME_FUNCTION_ENTRY> {
        // SAFETY: any address may be looked up, and an entry that is found lasts as long as the module.
        unsafe { RtlLookupFunctionEntry(address as u64, &mut 0, ptr::null_mut()).as_ref() }
    }

    pub fn function_of(&self, address: usize) -> Option<usize> {
        self.function_entry(address).map(|entry| self.base() + entry.BeginAddress as usize)
    }

    /// Has the system unwind the frame, and notes what that did.
    pub(super) unsafe fn rule(&self, frame: Registers) -> Option<Rule> {
        const RBP: u8 = 5;
        let entry = self.function_entry(frame.ip - 1)?;
        // SAFETY: an entry leads to unwind information, whose fourth byte names the frame register. The system
        // needs no other register than those given, and reads only the frame.
        unsafe {
            // An odd address would lead to another entry instead.
            let information = Some(entry.Anonymous.UnwindInfoAddress as usize).filter(|at| at % 2 == 0)?;
            let (base, origin) = match *self.0.DllBase.cast::<u8>().add(information + 3) & 15 {
                0 => (Base::Sp, frame.sp),
                RBP => (Base::Bp, frame.bp),
                _ => return None,
            };
            let (mut context, mut saved): (CONTEXT, KNONVOLATILE_CONTEXT_POINTERS) = mem::zeroed();
            (context.Rip, context.Rsp, context.Rbp) = (frame.ip as u64, frame.sp as u64, frame.bp as u64);
            let (module, ip) = (self.base() as u64, context.Rip);
            RtlVirtualUnwind(0, module, ip, entry, &mut context, &mut ptr::null_mut(), &mut 0, &mut saved);
            let (sp, saved_bp) = (context.Rsp as i64, saved.Anonymous2.Anonymous.Rbp);
            let saved_bp = (!saved_bp.is_null()).then(|| saved_bp.addr() as i64 - sp);
            // A frame that the system made, as for an exception, has no return address and no fixed size.
            Rule::new(base, sp - origin as i64, saved_bp)
                .filter(|rule| rule.apply(frame).is_some_and(|caller| caller.ip as u64 == context.Rip))
        }
    }
}

/// As much of some UTF-16 as fits, in UTF-8.
pub(super) fn narrow<'a>(wide: &[u16], buffer: &'a mut [u8]) -> &'a [u8] {
    let mut length = 0;
    for letter in char::decode_utf16(wide.iter().copied()) {
        let letter = letter.unwrap_or(char::REPLACEMENT_CHARACTER);
        let Some(room) = buffer.get_mut(length..length + letter.len_utf8()) else { break };
        length += letter.encode_utf8(room).len();
    }
    &buffer[..length]
}

/// A UTF-8 path in UTF-16, with a zero after it.
pub(super) fn widen(path: &CStr) -> Option<[u16; size_of::<PathBuffer>()]> {
    let (mut wide, mut units) = ([0; _], path.to_str().ok()?.encode_utf16());
    wide[..size_of::<PathBuffer>() - 1].iter_mut().zip(&mut units).for_each(|(to, from)| *to = from);
    units.next().is_none().then_some(wide)
}

/// Every linker stamps a module with the time or with a hash of its contents, and MinGW's adds a checksum.
fn build_of(IMAGE_NT_HEADERS64 { FileHeader: file, OptionalHeader: image, .. }: &IMAGE_NT_HEADERS64) -> u64 {
    fingerprint([file.TimeDateStamp, image.CheckSum, image.SizeOfImage, image.AddressOfEntryPoint])
}

pub fn build_of_file(path: &CStr) -> Option<u64> {
    let mut page = [0u8; 4096];
    with_file(path, GENERIC_READ, OPEN_EXISTING, |file| {
        // SAFETY: the buffer is writable for the length given.
        unsafe { ReadFile(file, page.as_mut_ptr(), page.len() as u32, &mut 0, ptr::null_mut()) != 0 }
    })?;
    let offset = u32::from_le_bytes(*page[mem::offset_of!(IMAGE_DOS_HEADER, e_lfanew)..].first_chunk()?);
    let headers = page.get(offset as usize..)?.get(..size_of::<IMAGE_NT_HEADERS64>())?;
    // SAFETY: the headers are integers alone.
    Some(build_of(&unsafe { headers.as_ptr().cast::<IMAGE_NT_HEADERS64>().read_unaligned() }))
}

/// The value's length. If it does not fit, the room that it needs, with a zero.
fn read_variable(name: &CStr, value: &mut [u16]) -> u32 {
    let mut wide_name = [0; 32];
    wide_name[..31].iter_mut().zip(name.to_bytes()).for_each(|(to, &from)| *to = from.into());
    // SAFETY: the name ends in zero, and the buffer is writable for the length given.
    quietly(|| unsafe { GetEnvironmentVariableW(wide_name.as_ptr(), value.as_mut_ptr(), value.len() as u32) })
}

pub fn is_set(name: &CStr) -> bool {
    read_variable(name, &mut [0; 2]) > 0
}

pub fn variable<'a>(name: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut value = [0; size_of::<PathBuffer>()];
    let length = read_variable(name, &mut value);
    let value = value.get(..length as usize).filter(|value| !value.is_empty())?;
    let size: usize =
        char::decode_utf16(value.iter().copied()).map(|letter| letter.map_or(3, char::len_utf8)).sum();
    Some(narrow(value, buffer.get_mut(..size)?))
}

pub fn folder_of<'a>(path: &[u8], buffer: &'a mut PathBuffer) -> Option<&'a [u8]> {
    (!matches!(path, [b'/' | b'\\', ..] | [_, b':', ..])).then_some(())?;
    // A unit takes at most three bytes.
    let mut wide = [0; size_of::<PathBuffer>() / 3];
    // SAFETY: the buffer is writable for the length given.
    let length = quietly(|| unsafe { GetCurrentDirectoryW(wide.len() as u32, wide.as_mut_ptr()) }) as usize;
    let folder = wide.get_mut(..=length).filter(|_| length > 0)?;
    folder[length] = b'\\'.into();
    Some(narrow(folder, buffer))
}

/// Opens a file for `work`, which says whether it succeeded.
fn with_file(path: &CStr, access: u32, disposition: u32, work: impl FnOnce(HANDLE) -> bool) -> Option<()> {
    let (path, sharing) = (widen(path)?, FILE_SHARE_READ | FILE_SHARE_DELETE);
    // SAFETY: the path ends in zero, and the handle is this function's own.
    quietly(|| unsafe {
        let file = CreateFileW(
            path.as_ptr(),
            access,
            sharing,
            ptr::null(),
            disposition,
            FILE_ATTRIBUTE_NORMAL,
            ptr::null_mut(),
        );
        (file != INVALID_HANDLE_VALUE).then_some(())?;
        let succeeded = work(file);
        (CloseHandle(file) != 0 && succeeded).then_some(())
    })
}

pub fn write_file(path: &CStr, contents: &[u8]) -> Option<()> {
    with_file(path, GENERIC_WRITE, CREATE_ALWAYS, |file| {
        contents.chunks(1 << 30).all(|part| {
            let (length, mut written) = (part.len() as u32, 0);
            // SAFETY: the part is readable.
            unsafe {
                WriteFile(file, part.as_ptr(), length, &mut written, ptr::null_mut()) != 0
                    && written == length
            }
        })
    })
}
