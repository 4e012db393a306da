//! glibc's calls that tune or describe its allocator, answered for the default heap.

use core::ffi::c_int;

use super::Process;
use crate::allocator::Stats;
use crate::os::{self, text};
use crate::redirect::family::Route;
use crate::redirect::glibc::EINVAL;

fn stats() -> Stats {
    Process.heap().map(|heap| heap.stats()).unwrap_or_default()
}

/// `struct mallinfo`, or `struct mallinfo2`, in which only the bytes in use mean anything here.
#[repr(C)]
#[derive(Default)]
struct Summary<T> {
    arena: T,
    unused: [T; 6],
    uordblks: T,
    also_unused: [T; 2],
}

impl<T: Copy + Default> Summary<T> {
    fn new(live_bytes: T) -> Self {
        Self { arena: live_bytes, uordblks: live_bytes, ..Self::default() }
    }
}

#[unsafe(no_mangle)]
extern "C" fn mallinfo() -> Summary<c_int> {
    Summary::new(stats().live_bytes.try_into().unwrap_or(c_int::MAX))
}

#[unsafe(no_mangle)]
extern "C" fn mallinfo2() -> Summary<usize> {
    Summary::new(stats().live_bytes)
}

#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_pad: usize) -> c_int {
    Process.heap().inspect(|heap| heap.trim()).is_some().into()
}

/// The heap has none of glibc's settings. Like glibc, it accepts those that it does not know.
#[unsafe(no_mangle)]
extern "C" fn mallopt(_setting: c_int, _value: c_int) -> c_int {
    1
}

#[unsafe(no_mangle)]
extern "C" fn malloc_stats() {
    let Stats { live_blocks, live_bytes, .. } = stats();
    os::show(text::format(
        &mut [0; 96],
        format_args!("vtheap: {live_blocks} live block(s), {live_bytes} bytes"),
    ));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_info(options: c_int, stream: *mut libc::FILE) -> c_int {
    if options != 0 {
        Process.set_errno(EINVAL);
        return -1;
    }
    let Stats { live_blocks, live_bytes, .. } = stats();
    let format = c"<malloc version=\"1\">\n<total type=\"live\" count=\"%zu\" size=\"%zu\"/>\n</malloc>\n";
    // SAFETY: the stream is open, and the format takes two sizes.
    unsafe { libc::fprintf(stream, format.as_ptr(), live_blocks, live_bytes) }.min(0)
}
