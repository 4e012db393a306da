//! Address space that faults on a write at first, and later costs memory only where it is touched.

pub use system::Untouched;

#[cfg(unix)]
mod system {
    use memmap2::{Mmap, MmapOptions};

    use crate::kit::Address;

    pub struct Untouched(Mmap);

    impl Untouched {
        pub fn reserve(size: usize) -> Self {
            Self(MmapOptions::new().len(size).no_reserve_swap().map_anon().unwrap().make_read_only().unwrap())
        }

        pub fn start(&self) -> Address {
            Address::of(self.0.as_ptr())
        }

        /// The memory lasts as long as the result.
        pub fn allow_writes(self) -> impl Sized {
            self.0.make_mut().unwrap()
        }
    }
}

/// Windows charges for all that is committed, touched or not, so each page is committed when it faults.
#[cfg(windows)]
mod system {
    use std::ffi::c_void;
    use std::ptr;
    use std::sync::OnceLock;

    use windows_sys::Win32::Foundation::EXCEPTION_ACCESS_VIOLATION;
    use windows_sys::Win32::System::Diagnostics::Debug::*;
    use windows_sys::Win32::System::Memory::*;

    use crate::kit::Address;

    /// One for each process, whose address space stays reserved.
    pub struct Untouched(std::ops::Range<usize>);

    static WRITABLE: OnceLock<Untouched> = OnceLock::new();

    unsafe extern "system" fn commit(exception: *mut EXCEPTION_POINTERS) -> i32 {
        // SAFETY: the system passes a valid record, and only the reserved range is committed.
        unsafe {
            let record = &*(*exception).ExceptionRecord;
            let address = record.ExceptionInformation[1];
            let committed = record.ExceptionCode == EXCEPTION_ACCESS_VIOLATION
                && WRITABLE.get().is_some_and(|memory| memory.0.contains(&address))
                && !VirtualAlloc(address as *const c_void, 1, MEM_COMMIT, PAGE_READWRITE).is_null();
            if committed { EXCEPTION_CONTINUE_EXECUTION } else { EXCEPTION_CONTINUE_SEARCH }
        }
    }

    impl Untouched {
        pub fn reserve(size: usize) -> Self {
            // SAFETY: the system chooses the address.
            let start = unsafe { VirtualAlloc(ptr::null(), size, MEM_RESERVE, PAGE_NOACCESS) } as usize;
            assert_ne!(start, 0);
            Self(start..start + size)
        }

        pub fn start(&self) -> Address {
            Address(self.0.start)
        }

        pub fn allow_writes(self) -> impl Sized {
            assert!(WRITABLE.set(self).is_ok());
            // SAFETY: the handler passes on every other exception.
            unsafe { AddVectoredExceptionHandler(1, Some(commit)) }
        }
    }
}
