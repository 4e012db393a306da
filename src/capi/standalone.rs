//! What `std` would supply, for the C libraries. Its panic hook alone would double their size.

use crate::base::report;

#[panic_handler]
fn panic(panic: &core::panic::PanicInfo) -> ! {
    report::abort(&format_args!("it {panic}"))
}

// The unwinder calls this when an exception reaches one of our frames.
// Weak, so that a plugin can also link Rust code that has `std`.
#[cfg(target_env = "gnu")]
core::arch::global_asm!(".weak rust_eh_personality", "rust_eh_personality: jmp {}", sym crate::os::foreign::abort_unwinding);
