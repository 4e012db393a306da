//! A user's plugin in Rust, in the same crate as main.rs.

use vtheap::capi::{vth_as_mt, vth_default, vth_mt_allocator};

#[unsafe(no_mangle)]
extern "C" fn plugin_allocator() -> vth_mt_allocator {
    // SAFETY: the default heap is never destroyed.
    unsafe { vth_as_mt(vth_default()) }
}
