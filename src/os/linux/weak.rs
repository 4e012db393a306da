//! Functions that a process may or may not have.

/// The address of a function, or null if no module defines it. Unlike `dlsym`, this takes no lock and never
/// allocates.
macro_rules! weak_function {
    ($name:literal) => {{
        let address: *const ();
        // SAFETY: it reads an entry of the global offset table, which the loader has filled.
        #[allow(unused_unsafe, reason = "it may be used inside an unsafe block")]
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            )
        };
        address
    }};
}

pub(in crate::os) use weak_function;
