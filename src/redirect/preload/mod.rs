//! `libvtheap_preload.so`: glibc's whole family and every `new` and `delete`, on the default heap.
//!
//! # Safety
//! Each export has the contract of the runtime's function of that name.

mod fork;
mod statistics;

use core::ffi::{CStr, c_int};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

use super::family::{self, Route};
use super::{glibc, operators};
use crate::handle::Handle;
use crate::heap::Heap;
use crate::inspect::environment;
use crate::lifecycle::create;
use crate::os;
use crate::os::patch::{self, Address, Module};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

/// Other libraries may allocate before this runs, so nothing depends on it. It does early what calls the loader,
/// whose lock another thread may hold later.
extern "C" fn on_load() {
    fork::register_first();
    operators_are_replaced();
    // GNU coreutils close it before the reports at exit.
    if environment::wants_usage() || environment::debugging().is_some() {
        os::keep_standard_error();
    }
}

/// The default heap, once a slow path has noted it. These stay null while a debug allocator stands for it.
static C_HEAP: AtomicPtr<Heap> = AtomicPtr::new(ptr::null_mut());
static CPP_HEAP: AtomicPtr<Heap> = AtomicPtr::new(ptr::null_mut());

#[inline(always)]
fn noted(plain: &AtomicPtr<Heap>) -> Option<&'static Heap> {
    // SAFETY: the default heap is never destroyed. The load pairs with `default_heap`.
    unsafe { plain.load(Acquire).as_ref() }
}

#[inline]
fn default_heap(plain: &AtomicPtr<Heap>) -> Option<Handle> {
    let handle = create::default_heap()?;
    if noted(plain).is_none() {
        handle.as_heap().inspect(|&heap| plain.store(ptr::from_ref(heap).cast_mut(), Release));
    }
    Some(handle)
}

/// The route of glibc's functions.
#[derive(Clone, Copy)]
struct Process;

impl Route for Process {
    #[inline(always)]
    fn plain(&self) -> Option<&Heap> {
        noted(&C_HEAP)
    }

    #[inline]
    fn heap(self) -> Option<Handle> {
        default_heap(&C_HEAP)
    }

    fn original(self) -> Option<Address> {
        None
    }

    fn set_errno(self, error: c_int) {
        patch::set_errno(error);
    }

    /// The default heap reports a pointer that is nobody's.
    #[inline(always)]
    fn owner(self, block: *const u8) -> Option<Handle> {
        create::heap_of(block).or_else(|| self.heap())
    }
}

/// One of the C++ operators, which is its own route.
struct Operator {
    name: &'static CStr,
    /// The C++ runtime's definition, once it has been needed.
    next: AtomicUsize,
}

fn own_module() -> Option<Module> {
    Module::at((&raw const C_HEAP).addr())
}

/// Whether the program has an operator of its own that the standard's other forms must call.
fn operators_are_replaced() -> bool {
    const UNKNOWN: u8 = 2;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    if ANSWER.load(Relaxed) == UNKNOWN {
        let plain = [c"_Znwm", c"_Znam", c"_ZdlPv", c"_ZdaPv"];
        let aligned = [
            c"_ZnwmSt11align_val_t",
            c"_ZnamSt11align_val_t",
            c"_ZdlPvSt11align_val_t",
            c"_ZdaPvSt11align_val_t",
        ];
        let is_replaced = own_module().zip(Module::named(c"")).is_some_and(|(own, program)| {
            plain
                .into_iter()
                .chain(aligned)
                .filter_map(|name| program.symbol(name))
                .any(|it| !own.contains(it))
        });
        ANSWER.store(is_replaced.into(), Relaxed);
    }
    ANSWER.load(Relaxed) != 0
}

impl Route for &Operator {
    #[inline(always)]
    fn plain(&self) -> Option<&Heap> {
        noted(&CPP_HEAP)
    }

    fn heap(self) -> Option<Handle> {
        match operators_are_replaced() {
            false => default_heap(&CPP_HEAP),
            true if self.defers() => None,
            true => Process.heap(),
        }
    }

    fn original(self) -> Option<Address> {
        if self.next.load(Relaxed) == 0 {
            self.next.store(own_module()?.next_definition(self.name)?, Relaxed);
        }
        Some(self.next.load(Relaxed))
    }

    fn set_errno(self, _error: c_int) {}

    #[inline(always)]
    fn owner(self, block: *const u8) -> Option<Handle> {
        if self.plain().is_none() && self.defers() { None } else { Process.owner(block) }
    }

    fn defers(self) -> bool {
        operators_are_replaced() && self.original().is_some()
    }
}

/// Exports a function under each of its names. Every name has its own copy of the fast path.
macro_rules! export {
    ($route:ident; $($function:path $(=> $result:ty)?: $($name:ident)+;)*) => {$(
        export!(@each $route, $function, ($($result)?), $($name)+);
    )*};
    (@each $route:ident, $function:path, $result:tt, $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_parens, unused_unsafe, clippy::unused_unit)]
        unsafe extern "C-unwind" fn $name(a: usize, b: usize, c: usize) -> $result {
            // SAFETY: the contract is the same.
            unsafe { $function(a as _, b, c, export!(@route $route, $name)) }
        }
    )+};
    (@route Process, $name:ident) => { Process };
    (@route Operator, $name:ident) => {{
        const NAME: &CStr = match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
            Ok(name) => name,
            Err(_) => unreachable!(),
        };
        static OPERATOR: Operator = Operator { name: NAME, next: AtomicUsize::new(0) };
        &OPERATOR
    }};
}

export! {
    Process;
    family::malloc => *mut u8: malloc __libc_malloc;
    family::calloc => *mut u8: calloc __libc_calloc;
    family::realloc => *mut u8: realloc __libc_realloc;
    family::free: free __libc_free cfree free_sized free_aligned_sized;
    glibc::reallocarray => *mut u8: reallocarray __libc_reallocarray;
    glibc::memalign => *mut u8: memalign __libc_memalign;
    glibc::aligned_alloc => *mut u8: aligned_alloc;
    glibc::posix_memalign => c_int: posix_memalign;
    glibc::valloc => *mut u8: valloc __libc_valloc;
    glibc::pvalloc => *mut u8: pvalloc __libc_pvalloc;
    glibc::malloc_usable_size => usize: malloc_usable_size;
}

export! {
    Operator;
    operators::new => *mut u8: _Znwm _Znam;
    operators::new_nothrow => *mut u8: _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t;
    operators::new_aligned => *mut u8: _ZnwmSt11align_val_t _ZnamSt11align_val_t;
    operators::new_aligned_nothrow => *mut u8:
        _ZnwmSt11align_val_tRKSt9nothrow_t _ZnamSt11align_val_tRKSt9nothrow_t;
    family::free:
        _ZdlPv _ZdlPvm _ZdlPvRKSt9nothrow_t
        _ZdlPvSt11align_val_t _ZdlPvmSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t
        _ZdaPv _ZdaPvm _ZdaPvRKSt9nothrow_t
        _ZdaPvSt11align_val_t _ZdaPvmSt11align_val_t _ZdaPvSt11align_val_tRKSt9nothrow_t;
}
