//! What the entry points share: reading handles and options, and writing results.

use core::ffi::{CStr, c_char};
use core::ptr;

use crate::abi::status::{
    Error, VTH_BAD_STRUCT_SIZE, VTH_NULL_ALLOCATOR, VTH_NULL_OUTPUT, VTH_WRITE_FAILED, status_of, vth_status,
};
use crate::base::collections::Text;
use crate::handle::Handle;
use crate::os::backtrace::write_file;

/// An allocator of any kind.
///
/// cbindgen:no-export
#[repr(C)]
pub struct vth_allocator {
    _opaque: [u8; 0],
}

#[inline(always)]
pub(super) unsafe fn handle(allocator: *const vth_allocator) -> Result<Handle, Error> {
    // SAFETY: the caller passes null or a live handle.
    unsafe { Handle::from_ptr(allocator) }.ok_or(Error(VTH_NULL_ALLOCATOR))
}

/// Reads a struct that opens with its `struct_size`. `T` must be valid when zeroed, which null stands for.
pub(super) unsafe fn read_sized<T>(sized: *const T) -> Result<T, Error> {
    // SAFETY: the contract is the same.
    unsafe { read_grown(sized, &[]) }
}

/// As [`read_sized`], for a struct that had other sizes in earlier releases. Fields that it lacked are zero.
pub(super) unsafe fn read_grown<T>(sized: *const T, older_sizes: &[usize]) -> Result<T, Error> {
    let mut value = core::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: the caller passes null or a struct of the size that it states, which is at most that of `T`.
    unsafe {
        if let Some(&size) = sized.cast::<usize>().as_ref() {
            if size != size_of::<T>() && !older_sizes.contains(&size) {
                return Err(Error(VTH_BAD_STRUCT_SIZE));
            }
            value.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(sized.cast(), size);
        }
        Ok(value.assume_init())
    }
}

/// Runs `produce` only if there is somewhere to put its result, and writes only a success.
pub(super) unsafe fn output<T>(out: *mut T, produce: impl FnOnce() -> Result<T, Error>) -> vth_status {
    if out.is_null() {
        return VTH_NULL_OUTPUT;
    }
    // SAFETY: the caller passes a writable output.
    status_of(produce().map(|value| unsafe { out.write(value) }))
}

/// Replaces a file with the text that `produce` gives, if there is a path.
pub(super) unsafe fn write_text(
    path: *const c_char,
    produce: impl FnOnce() -> Result<Text, Error>,
) -> Result<(), Error> {
    // SAFETY: the caller passes null or a C string.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }).ok_or(Error(VTH_NULL_OUTPUT))?;
    write_file(path, produce()?.as_bytes()).ok_or(Error(VTH_WRITE_FAILED))
}

pub(super) fn handle_or_null(handle: Option<Handle>) -> *mut vth_allocator {
    handle.map_or(ptr::null_mut(), Handle::as_ptr)
}
