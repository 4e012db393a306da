use core::ffi::{CStr, c_void};
use core::{ptr, slice};

use windows_sys::Win32::Foundation::{CloseHandle, GENERIC_WRITE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::Storage::FileSystem::{
    CREATE_ALWAYS, CreateFileW, FILE_ATTRIBUTE_NORMAL, FILE_SHARE_READ, WriteFile,
};
use windows_sys::Win32::System::Diagnostics::Debug::{RtlCaptureStackBackTrace, RtlLookupFunctionEntry};
use windows_sys::Win32::System::Environment::GetEnvironmentVariableA;
use windows_sys::Win32::System::WindowsProgramming::LDR_DATA_TABLE_ENTRY;

use super::PathBuffer;
use crate::os::quietly;

pub fn return_addresses(buffer: &mut [usize]) -> &[usize] {
    // SAFETY: the buffer is writable for its length.
    let count = unsafe {
        RtlCaptureStackBackTrace(0, buffer.len() as u32, buffer.as_mut_ptr().cast(), ptr::null_mut())
    };
    // Wine goes on past the zero that ends a stack.
    buffer[..count.into()].split(|&address| address == 0).next().unwrap_or_default()
}

pub fn function_of(return_address: usize) -> usize {
    let mut base = 0;
    // SAFETY: any address may be looked up, and an entry that is found is readable.
    let entry =
        unsafe { RtlLookupFunctionEntry(return_address as u64 - 1, &mut base, ptr::null_mut()).as_ref() };
    entry.map_or(0, |entry| base as usize + entry.BeginAddress as usize)
}

/// Unlike `GetModuleFileNameW` under Wine, this does not wait for the loader lock, whose holder may be
/// waiting for this thread.
pub unsafe fn module_of(address: usize, buffer: &mut PathBuffer) -> Option<(&[u8], usize)> {
    #[link(name = "ntdll", kind = "raw-dylib")]
    unsafe extern "system" {
        fn LdrFindEntryForAddress(address: *const c_void, entry: *mut *const LDR_DATA_TABLE_ENTRY) -> i32;
    }
    let mut entry = ptr::null();
    // SAFETY: an entry that is found, and its name, last as long as the module.
    unsafe {
        let found = LdrFindEntryForAddress(ptr::without_provenance(address), &mut entry) == 0;
        let entry = found.then(|| &*entry)?;
        let path = slice::from_raw_parts(entry.FullDllName.Buffer, usize::from(entry.FullDllName.Length) / 2);
        Some((narrow(path, buffer), entry.DllBase.addr()))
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

pub fn is_switched_on(variable: &CStr) -> bool {
    let mut value = [0; 2];
    // SAFETY: the name is a C string, and the buffer is writable for the length given.
    let length =
        quietly(|| unsafe { GetEnvironmentVariableA(variable.as_ptr().cast(), value.as_mut_ptr(), 2) });
    length == 1 && value[0] == b'1'
}

pub fn write_file(path: &CStr, contents: &[u8]) -> Option<()> {
    let path = widen(path)?;
    // SAFETY: the path ends in zero, each part is readable, and the handle is this function's own.
    unsafe {
        let file = CreateFileW(
            path.as_ptr(),
            GENERIC_WRITE,
            FILE_SHARE_READ,
            ptr::null(),
            CREATE_ALWAYS,
            FILE_ATTRIBUTE_NORMAL,
            ptr::null_mut(),
        );
        (file != INVALID_HANDLE_VALUE).then_some(())?;
        let whole = contents.chunks(1 << 30).all(|part| {
            let (length, mut written) = (part.len() as u32, 0);
            WriteFile(file, part.as_ptr(), length, &mut written, ptr::null_mut()) != 0 && written == length
        });
        (CloseHandle(file) != 0 && whole).then_some(())
    }
}
