use core::ffi::{CStr, c_char, c_int, c_void};
use core::slice;

use super::PathBuffer;
use super::file::File;

// The unwinder of C++ exceptions.
#[link(name = "gcc_s")]
#[allow(clashing_extern_declarations, reason = "each caller has its own state")]
unsafe extern "C" {
    fn _Unwind_Backtrace(
        step: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    safe fn _Unwind_FindEnclosingFunction(return_address: usize) -> usize;
}

/// This thread's return addresses, innermost first. The unwinder may allocate and take the loader's lock.
pub fn return_addresses(buffer: &mut [usize]) -> &[usize] {
    const GO_ON: c_int = 0;
    const END_OF_STACK: c_int = 5;

    unsafe extern "C" fn step(frame: *mut c_void, slots: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a frame, and `slots` as it was given.
        let (address, slots) = unsafe { (_Unwind_GetIP(frame), &mut *slots.cast::<slice::IterMut<usize>>()) };
        let stored = (address != 0).then(|| slots.next()).flatten().map(|slot| *slot = address);
        stored.map_or(END_OF_STACK, |()| GO_ON)
    }

    let mut slots = buffer.iter_mut();
    // SAFETY: `step` takes its state for this type.
    unsafe { _Unwind_Backtrace(step, (&raw mut slots).cast()) };
    let unused = slots.len();
    &buffer[..buffer.len() - unused]
}

/// The start of the function that a return address leads into, or 0.
pub fn function_of(return_address: usize) -> usize {
    _Unwind_FindEnclosingFunction(return_address)
}

/// The path of the module that holds an address, and the address that [`super::describe`] counts from.
///
/// # Safety
/// The module stays loaded, as one on this thread's stack does.
pub unsafe fn module_of(address: usize, buffer: &mut PathBuffer) -> Option<(&[u8], usize)> {
    struct Search {
        address: u64,
        found: Option<(*const c_char, usize)>,
    }
    unsafe extern "C" fn visit(module: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader describes a module with `dlpi_phnum` headers, and passes the search on.
        let (module, segments, search) = unsafe {
            let segments = slice::from_raw_parts((*module).dlpi_phdr, (*module).dlpi_phnum.into());
            (&*module, segments, &mut *search.cast::<Search>())
        };
        let offset = search.address.wrapping_sub(module.dlpi_addr);
        let holds = |segment: &libc::Elf64_Phdr| {
            segment.p_type == libc::PT_LOAD && offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz
        };
        search.found = segments.iter().any(holds).then_some((module.dlpi_name, module.dlpi_addr as usize));
        search.found.is_some().into()
    }

    let mut search = Search { address: address as u64, found: None };
    // SAFETY: `visit` is given the search that it expects. `dladdr` would wait for any module's
    // constructors, which may be waiting for this thread.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    let (path, base) = search.found?;
    // SAFETY: the path is the loader's own string, which lasts as long as the module.
    let path = unsafe { CStr::from_ptr(path) }.to_bytes();
    if !path.is_empty() {
        return Some((path, base));
    }
    // SAFETY: the buffer is writable for its length.
    let length =
        unsafe { libc::readlink(c"/proc/self/exe".as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) };
    Some((&buffer[..length.try_into().ok()?], base))
}

/// Whether an environment variable is `1`. A program with raised privileges heeds none. Never allocates.
pub fn is_switched_on(variable: &CStr) -> bool {
    // SAFETY: the name is a C string, and so is a value that is found.
    unsafe {
        let value = libc::getenv(variable.as_ptr());
        !value.is_null() && CStr::from_ptr(value) == c"1" && libc::getauxval(libc::AT_SECURE) == 0
    }
}

/// Creates or replaces a file. On Windows the path is UTF-8.
pub fn write_file(path: &CStr, contents: &[u8]) -> Option<()> {
    super::file::without_cancelling(|| {
        File::open(path, libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC)?.write(contents)
    })
}
