//! What `std` would supply, for the C libraries. Its panic hook alone would double their size.

use core::alloc::{GlobalAlloc, Layout};

use crate::base::report;

/// The collections that the library uses make Rust ask for a global allocator, though each has its own.
#[global_allocator]
static NO_ALLOCATOR: NoAllocator = NoAllocator;

struct NoAllocator;

// SAFETY: it refuses every request.
unsafe impl GlobalAlloc for NoAllocator {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        core::ptr::null_mut()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[panic_handler]
fn panic(panic: &core::panic::PanicInfo) -> ! {
    report::abort(&format_args!("it {panic}"))
}

// The unwinder calls this when an exception reaches one of our frames.
// Weak, so that a plugin can also link Rust code that has `std`.
#[cfg(target_env = "gnu")]
core::arch::global_asm!(".weak rust_eh_personality", "rust_eh_personality: jmp {}", sym crate::os::foreign::abort_unwinding);
