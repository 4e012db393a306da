//! Waiting for other threads, and ordering their memory accesses.

use core::sync::atomic::AtomicU32;

use windows_sys::Win32::System::Threading::{
    FlushProcessWriteBuffers, INFINITE, WaitOnAddress, WakeByAddressSingle,
};

use super::quietly;

pub fn wait(word: &AtomicU32, value: u32) {
    // SAFETY: both are readable for the size given.
    quietly(|| unsafe {
        WaitOnAddress(word.as_ptr().cast(), (&raw const value).cast(), size_of_val(&value), INFINITE)
    });
}

pub fn wake_one(word: &AtomicU32) {
    // SAFETY: the address is only a key.
    unsafe { WakeByAddressSingle(word.as_ptr().cast()) };
}

pub fn prepare_process_barrier() {}

pub fn process_barrier() {
    // SAFETY: it has no preconditions.
    unsafe { FlushProcessWriteBuffers() };
}
