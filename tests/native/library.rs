//! The library as users get it: optimised, and without the `harness` feature.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::{Run, Toolchain, cache_dir, in_checkout};

pub struct Library {
    pub dir: PathBuf,
    /// `libvtheap.a` or `vtheap.lib`.
    pub archive: PathBuf,
    /// `libvtheap.so` or `vtheap.dll`.
    pub shared: PathBuf,
    /// What the linker is given for `shared`.
    pub import: PathBuf,
}

impl Toolchain {
    /// Builds the library for this toolchain's system, once.
    pub fn library(self) -> &'static Library {
        static LINUX: OnceLock<Library> = OnceLock::new();
        static WINDOWS: OnceLock<Library> = OnceLock::new();
        if self.is_windows() {
            WINDOWS.get_or_init(|| build(Toolchain::Msvc, ["vtheap.lib", "vtheap.dll", "vtheap.dll.lib"]))
        } else {
            LINUX.get_or_init(|| build(Toolchain::Default, ["libvtheap.a", "libvtheap.so", "libvtheap.so"]))
        }
    }
}

/// Builds the library that is installed as `libvtheap_preload.so`, once.
pub fn preload() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| run_alias("preload", Toolchain::Default).join("preload/libvtheap.so"))
}

/// Cargo, without the flags that this test was built with.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    cargo
}

/// Gives the folder that has a folder for each profile.
fn run_alias(alias: &str, toolchain: Toolchain) -> PathBuf {
    let target_dir = cache_dir("library");
    cargo()
        .args([alias, "--target", toolchain.target(), "--target-dir"])
        .arg(&target_dir)
        .current_dir(in_checkout(""))
        .succeed();
    target_dir.join(toolchain.target())
}

fn build(toolchain: Toolchain, files: [&str; 3]) -> Library {
    let dir = run_alias("c-libraries", toolchain).join("release");
    let [archive, shared, import] = files.map(|file| dir.join(file));
    Library { dir, archive, shared, import }
}
