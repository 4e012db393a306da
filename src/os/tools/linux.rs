//! The sanitizers are reached through weak symbols, and Memcheck through its client requests.

use core::arch::{asm, naked_asm};
use core::ptr::{self, NonNull};

use super::{Tool, active};
use crate::os::backtrace::{Registers, walk};
use crate::os::system::weak::weak_function;
use crate::os::{foreign, quietly};

const MAKE_MEM_NOACCESS: usize = 0x4D43_0000;
const MAKE_MEM_UNDEFINED: usize = MAKE_MEM_NOACCESS + 1;
const MAKE_MEM_DEFINED: usize = MAKE_MEM_NOACCESS + 2;
const GET_VBITS: usize = MAKE_MEM_NOACCESS + 8;
/// Valgrind ends the process at a larger alignment.
const MEMCHECK_ALIGNMENT: usize = 16 << 20;

/// Gives 0 unless Memcheck answers.
fn client_request(request: usize, [a, b, c]: [usize; 3]) -> usize {
    let (arguments, mut answer) = ([request, a, b, c, 0, 0], 0);
    // SAFETY: on a processor this does nothing, since the rotations add up to two full turns. Valgrind knows it.
    unsafe {
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &raw const arguments,
            inout("rdx") answer,
            options(nostack),
        );
    }
    answer
}

/// `None` unless Memcheck is watching. Valgrind's other tools measure the real heap.
fn is_addressable(address: *const u8) -> Option<bool> {
    let mut bits = 0u8;
    let answer = client_request(GET_VBITS, [address.addr(), (&raw mut bits).expose_provenance(), 1]);
    (answer != 0).then_some(answer == 1)
}

/// Calls a function of a sanitizer, if it is there.
///
/// # Safety
/// The function takes these arguments.
unsafe fn call<const N: usize>(function: *const (), arguments: [usize; N]) -> usize {
    // SAFETY: the contract is the same.
    if function.is_null() { 0 } else { unsafe { foreign::call(function, arguments) } }
}

pub(super) fn detect() -> Option<Tool> {
    if weak_function!("__interceptor_memalign").is_null() {
        // Where this library is `malloc` and still gets calls, Memcheck was told to leave it alone.
        is_addressable(&0).filter(|_| !cfg!(feature = "preload")).map(|_| Tool::Memcheck)
    } else if !weak_function!("__asan_poison_memory_region").is_null() {
        Some(Tool::Address)
    } else {
        Some(if weak_function!("__tsan_acquire").is_null() { Tool::Other } else { Tool::Thread })
    }
}

/// Calls a function with `rbp` pointing to a chain of frames.
#[unsafe(naked)]
unsafe extern "C" fn call_on_chain(
    a: usize,
    b: usize,
    function: *const (),
    chain: *const [usize; 2],
) -> usize {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbp, -16",
        "mov rbp, rcx",
        "call rdx",
        "pop rbp",
        ".cfi_adjust_cfa_offset -8",
        ".cfi_restore rbp",
        "ret",
        ".cfi_endproc",
    )
}

impl Tool {
    /// Calls the tool's allocator so that it records the user's stack. `caller` finds the user's call.
    ///
    /// # Safety
    /// The function takes these two arguments, or the first.
    #[inline(never)]
    unsafe fn call_allocator(
        self,
        function: *const (),
        [a, b]: [usize; 2],
        caller: fn() -> Option<usize>,
    ) -> usize {
        // SAFETY: the contract is the same. The registers are this function's, and so is the chain.
        quietly(|| unsafe {
            match self {
                Self::Memcheck => call_on_chain(a, b, function, ptr::null()),
                // It keeps a stack of its own, which lacks the call that left the instrumented code.
                Self::Thread => {
                    call(weak_function!("__tsan_func_entry"), [caller().unwrap_or(function.addr())]);
                    let result = call(function, [a, b]);
                    call(weak_function!("__tsan_func_exit"), []);
                    result
                }
                // These follow frame pointers, which optimised code does not keep. So they get a chain made up
                // from the unwind tables.
                Self::Address | Self::Other => {
                    let mut chain = [[0; 2]; 32];
                    let (first, mut next) = (chain.as_mut_ptr(), chain.as_mut_ptr());
                    walk(Registers::here(), chain.len() - 1, |address, _| {
                        next.write([next.add(1).expose_provenance(), address]);
                        next = next.add(1);
                    });
                    call_on_chain(a, b, function, first)
                }
            }
        })
    }

    /// A block of exactly this size. A program's `malloc` may be ours, and only Memcheck replaces that too.
    #[inline(always)]
    pub fn allocate(self, size: usize, align: usize, caller: fn() -> Option<usize>) -> Option<NonNull<u8>> {
        let function = match self {
            Self::Memcheck => (align <= MEMCHECK_ALIGNMENT).then_some(libc::memalign as *const ())?,
            _ => weak_function!("__interceptor_memalign"),
        };
        super::is_within_reach(size + align).then_some(())?;
        // SAFETY: both functions take an alignment and a size.
        NonNull::new(ptr::with_exposed_provenance_mut(unsafe {
            self.call_allocator(function, [align, size], caller)
        }))
    }

    /// # Safety
    /// The block came from [`Tool::allocate`] with this alignment, and is used no more.
    #[inline(always)]
    pub unsafe fn free(self, block: NonNull<u8>, _align: usize, caller: fn() -> Option<usize>) {
        let function = if self == Self::Memcheck {
            libc::free as *const ()
        } else {
            weak_function!("__interceptor_free")
        };
        // SAFETY: the contract is the same.
        unsafe { self.call_allocator(function, [block.as_ptr().expose_provenance(), 0], caller) };
    }

    /// Whether any access to an address would be reported, if the tool keeps track of that.
    pub fn is_poisoned(self, address: *const u8) -> Option<bool> {
        match self {
            // SAFETY: it takes any address of the program's, and returns an `int`.
            Self::Address => Some(
                unsafe { call(weak_function!("__asan_address_is_poisoned"), [address.addr()]) } as u32 != 0,
            ),
            Self::Memcheck => is_addressable(address).map(|addressable| !addressable),
            Self::Thread | Self::Other => None,
        }
    }

    #[cold]
    #[inline(never)]
    fn mark(self, function: *const (), request: usize, start: *const u8, size: usize) {
        match self {
            // SAFETY: the function takes a range, and changes only what the sanitizer reports.
            Self::Address => _ = unsafe { call(function, [start.addr(), size]) },
            Self::Memcheck => _ = client_request(request, [start.addr(), size, 0]),
            Self::Thread | Self::Other => {}
        }
    }

    /// Has any access to some memory reported. It must end at a multiple of 8, or before poisoned memory.
    pub fn poison(self, start: *const u8, size: usize) {
        self.mark(weak_function!("__asan_poison_memory_region"), MAKE_MEM_NOACCESS, start, size);
    }

    /// Allows any access again.
    pub fn unpoison(self, start: *const u8, size: usize) {
        self.mark(weak_function!("__asan_unpoison_memory_region"), MAKE_MEM_DEFINED, start, size);
    }

    /// The same for a new block, whose bytes must be written before they are used.
    pub fn unpoison_new(self, start: *const u8, size: usize) {
        self.mark(weak_function!("__asan_unpoison_memory_region"), MAKE_MEM_UNDEFINED, start, size);
    }
}

#[cold]
#[inline(never)]
fn tell_thread_sanitizer(function: *const (), address: usize) {
    if active().is_some() {
        // SAFETY: both functions take any address.
        unsafe { call(function, [address]) };
    }
}

/// Tells ThreadSanitizer, which cannot see our atomics, that this thread has seen all that came before each
/// [`release`] of the same object.
#[inline(always)]
pub fn acquire<T>(object: &T) {
    let function = weak_function!("__tsan_acquire");
    if !function.is_null() {
        tell_thread_sanitizer(function, ptr::from_ref(object).addr());
    }
}

#[inline(always)]
pub fn release<T>(object: &T) {
    let function = weak_function!("__tsan_release");
    if !function.is_null() {
        tell_thread_sanitizer(function, ptr::from_ref(object).addr());
    }
}

/// Adds memory to what LeakSanitizer searches, or removes the very same range.
pub fn set_roots(start: usize, size: usize, searched: bool) {
    let function = if searched {
        weak_function!("__lsan_register_root_region")
    } else {
        weak_function!("__lsan_unregister_root_region")
    };
    // SAFETY: both take a range.
    unsafe { call(function, [start, size]) };
}
