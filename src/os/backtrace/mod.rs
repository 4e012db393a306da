//! Call stacks, and the names of the code in them. Each function's contract is in `linux.rs`.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

#[cfg_attr(target_os = "linux", path = "addr2line.rs")]
#[cfg_attr(windows, path = "dbghelp.rs")]
mod symbols;

#[cfg(target_os = "linux")]
mod file;

pub use symbols::describe;
pub use system::*;

/// Room for a module's path.
pub type PathBuffer = [u8; 2048];

/// A function at one of the offsets given to [`describe`].
pub struct Symbol<'a> {
    /// Which of the offsets. It never falls, and an inlined function comes before its caller.
    pub index: usize,
    pub function: &'a [u8],
    /// The file and line, where there is debug information.
    pub source: Option<(&'a [u8], u32)>,
}
