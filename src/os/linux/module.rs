//! The module that this copy of the library is linked into.

use core::ffi::{c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

// Before glibc 2.34, `dlopen` and its kin are in a library of their own.
#[cfg_attr(not(target_feature = "crt-static"), link(name = "dl"))]
unsafe extern "C" {}

/// A reference that keeps the module loaded. It is null where the module cannot be unloaded.
pub struct ModulePin(*mut c_void);

// SAFETY: any thread may close a `dlopen` handle.
unsafe impl Send for ModulePin {}

impl ModulePin {
    /// The C library may allocate, and fails if it cannot.
    pub fn new() -> Option<Self> {
        let path = own_path();
        // SAFETY: the path is a C string.
        unsafe {
            if *path == 0 {
                return Some(Self(ptr::null_mut()));
            }
            let module = libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            (!module.is_null()).then(|| Self(module))
        }
    }
}

impl Drop for ModulePin {
    fn drop(&mut self) {
        // `exit` runs the static destructors of a module that only this pin has kept, and closing it
        // would unmap the destructor that called.
        if !self.0.is_null() && !is_inside_exit() {
            // SAFETY: this balances the `dlopen` in `new`.
            unsafe { libc::dlclose(self.0) };
        }
    }
}

/// The loader's own string, which lasts as long as this code is mapped. It is empty for the main program.
///
/// `dl_iterate_phdr` would do too, but a child that was forked during that call can never make it again.
fn own_path() -> *const c_char {
    const RTLD_DL_LINKMAP: c_int = 2;
    #[repr(C)]
    struct LinkMap {
        base: usize,
        path: *const c_char,
    }
    static PATH: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

    if PATH.load(Relaxed).is_null() {
        let (mut symbol, mut module) = (MaybeUninit::uninit(), ptr::null_mut());
        // SAFETY: both outputs are writable, and the second gets a `link_map` or stays null.
        let path = unsafe {
            libc::dladdr1((&raw const PATH).cast(), symbol.as_mut_ptr(), &mut module, RTLD_DL_LINKMAP);
            module.cast::<LinkMap>().as_ref().map_or(c"".as_ptr(), |module| module.path)
        };
        PATH.store(path.cast_mut(), Relaxed);
    }
    PATH.load(Relaxed)
}

/// Whether this module's destructors, which must be running, are running because the process ends.
pub fn is_finalised_by_exit() -> bool {
    // Nothing else finalises a main program. One linked with `-static` has by now taken its tables back
    // from the unwinder, which would abort.
    // SAFETY: the path is a C string.
    let is_main_program = unsafe { *own_path() } == 0;
    is_main_program || is_inside_exit()
}

/// Whether `exit` is among this thread's callers. The C library has no call that tells, and a handler of
/// ours would run after the destructors that need to know.
fn is_inside_exit() -> bool {
    type Visit = unsafe extern "C" fn(frame: *mut c_void, search: &mut Search) -> c_int;
    #[cfg_attr(not(target_feature = "crt-static"), link(name = "gcc_s"))]
    #[allow(clashing_extern_declarations, reason = "each caller has its own state")]
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, search: &mut Search) -> c_int;
        fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
    }
    #[repr(C)]
    struct Search {
        addresses: [usize; 2],
        found: bool,
    }
    unsafe extern "C" fn visit(frame: *mut c_void, search: &mut Search) -> c_int {
        // SAFETY: the unwinder passes a live frame.
        let function = unsafe { _Unwind_GetRegionStart(frame) };
        search.found = function != 0 && search.addresses.contains(&function);
        search.found.into() // anything but 0 ends the walk
    }

    // SAFETY: the name is a C string, and `visit` is given the search that it expects.
    unsafe {
        // The first may be a stub in the main program, and the second null if the C library precedes us.
        let addresses =
            [(libc::exit as *const ()).addr(), libc::dlsym(libc::RTLD_NEXT, c"exit".as_ptr()).addr()];
        let mut search = Search { addresses, found: false };
        _Unwind_Backtrace(visit, &mut search);
        search.found
    }
}
