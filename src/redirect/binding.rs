//! What a thunk tells the function that it calls, and the tables of those functions.

use core::ffi::{CStr, c_int};
use core::mem::transmute;
use core::ptr::NonNull;

use super::family::Route;
use super::microsoft::AlignedLayout;
use crate::handle::Handle;
use crate::heap::Heap;
use crate::os::patch::{self, Address, Arity, Module};

/// A function of the runtime's that may throw, as `operator new` and its handler do. The exception passes
/// through our frames, which hold nothing to drop. Where panics abort, those frames have no landing pads, and
/// declaring the call as `C-unwind` would add one that ends the process.
#[cfg(panic = "abort")]
pub type MayThrow = unsafe extern "C" fn(usize, usize, usize) -> *mut u8;
#[cfg(panic = "unwind")]
pub type MayThrow = unsafe extern "C-unwind" fn(usize, usize, usize) -> *mut u8;

/// Calls a function of the runtime's. It ignores any arguments that it has no use for.
///
/// # Safety
/// It takes at most these words, and returns a word or nothing.
#[inline(always)]
pub unsafe fn call(function: Address, [a, b, c]: [usize; 3]) -> *mut u8 {
    // SAFETY: the contract is the same.
    unsafe { transmute::<Address, MayThrow>(function)(a, b, c) }
}

/// One import of a redirected module: its heap, and the runtime that it came from. It lasts for good.
pub struct Binding {
    /// The heap itself, unless a debug allocator stands for it.
    plain: Option<NonNull<Heap>>,
    heap: Handle,
    /// The runtime's function.
    pub original: Address,
    errno: Option<Address>,
    /// Microsoft's `_query_new_mode` and `_callnewh`.
    new_mode: Option<(Address, Address)>,
    pub aligned: AlignedLayout,
    pub process_heap: usize,
}

/// The route of a redirected module's calls.
pub type Bound = &'static Binding;

impl Binding {
    pub fn new(heap: Handle, original: Address) -> Option<Self> {
        let runtime = Module::at(original)?;
        let either = |names: [&CStr; 2]| names.into_iter().find_map(|name| runtime.symbol(name));
        Some(Self {
            plain: heap.as_heap().map(NonNull::from),
            heap,
            original,
            errno: either([c"__errno_location", c"_errno"]),
            new_mode: either([c"_query_new_mode", c"?_query_new_mode@@YAHXZ"])
                .zip(runtime.symbol(c"_callnewh")),
            aligned: AlignedLayout::of(&runtime)?,
            process_heap: patch::process_heap(),
        })
    }
}

impl Route for &Binding {
    #[inline(always)]
    fn plain(&self) -> Option<&Heap> {
        // SAFETY: a redirected heap is never destroyed.
        self.plain.map(|heap| unsafe { heap.as_ref() })
    }

    fn heap(self) -> Option<Handle> {
        Some(self.heap)
    }

    fn original(self) -> Option<Address> {
        Some(self.original)
    }

    fn set_errno(self, error: c_int) {
        // SAFETY: the function gives the address of this thread's `errno`.
        self.errno.inspect(|&errno| unsafe { call(errno, [0; 3]).cast::<c_int>().write(error) });
    }

    fn makes_room(self, size: usize) -> bool {
        // SAFETY: each takes at most a size, and returns an `int`.
        let says_yes = |function| unsafe { call(function, [size, 0, 0]) }.addr() as c_int != 0;
        self.new_mode.is_some_and(|(is_on, call_handler)| says_yes(is_on) && says_yes(call_handler))
    }
}

/// What a function does with blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Allocate,
    Free,
    New,
    Delete,
}

impl Role {
    pub fn allocates(self) -> bool {
        matches!(self, Self::Allocate | Self::New)
    }

    pub fn is_operator(self) -> bool {
        matches!(self, Self::New | Self::Delete)
    }
}

/// A function of the runtime's, and ours that stands for it. Ours takes a [`Binding`] after the arguments that
/// its arity passes on.
pub struct Function {
    pub name: &'static CStr,
    pub role: Role,
    pub arity: Arity,
    pub replacement: *const (),
}

/// A table of [`Function`]s of one arity, written as `Role replacement: names;`.
macro_rules! functions {
    ($arity:ident; $($role:ident $replacement:path: $($name:literal)+;)*) => {
        &[$($(
            $crate::redirect::binding::Function {
                name: $name,
                role: $crate::redirect::binding::Role::$role,
                arity: $crate::os::patch::Arity::$arity,
                replacement: $replacement as *const (),
            }
        ),+),*]
    };
}
pub(super) use functions;
