//! Compiles C and C++ against an optimised build of the library, and runs the result.
//!
//! ```ignore
//! mod native;
//! use native::{Link, Run};
//!
//! for toolchain in native::toolchains() {
//!     let plugin = toolchain.compile("tests-c/plugin.c").link(Link::Static).plugin();
//!     let host = toolchain.compile("tests-c/host.cpp").link(Link::None).program();
//!     let outcome = host.command().arg(&plugin.path).env("VTHEAP_DEBUG", "1").succeed();
//!     assert!(outcome.stdout.contains("done"));
//! }
//! ```
//!
//! `VTHEAP_TOOLCHAINS` lists the toolchains to use: `default,clang` unless it is set.
//! `tests-c/windows/run` sets it to `msvc,mingw`, and runs each test file that calls `toolchains()`.
//! `VTHEAP_NO_SKIP=1` turns a missing tool into a failure.

#![allow(dead_code, unused_imports, reason = "each test file uses a part of this module")]

mod compile;
mod library;
mod run;
mod toolchain;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use compile::{Binary, Compile, Link};
pub use library::{Library, cargo, preload};
pub use run::{Outcome, Run};
pub use toolchain::{Toolchain, linux_toolchains, toolchains, windows_toolchains};

/// A path in the checkout. An absolute one stays as it is.
pub fn in_checkout(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A directory under `target/` that lasts between runs.
pub fn cache_dir(name: &str) -> PathBuf {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&dir).unwrap();
    dir
}

/// Says what is left out and why, even when the test passes.
pub fn skip(what: &str) {
    assert!(std::env::var_os("VTHEAP_NO_SKIP").is_none(), "VTHEAP_NO_SKIP forbids skipping {what}");
    announce_skip(what);
}

fn announce_skip(what: &str) {
    // The test runner would swallow `eprintln!`.
    std::io::stderr().write_all(format!("SKIPPED {what}\n").as_bytes()).unwrap();
}

/// Whether a program is installed. If not, `what` is skipped.
pub fn require(program: &str, what: &str) -> bool {
    let found = is_installed(program);
    if !found {
        skip(&format!("{what}: {program} is not installed"));
    }
    found
}

/// A Linux program that uses libraries from the system's packages. It is skipped if one is missing.
pub fn with_packages(source: &str, packages: &[&str]) -> Option<Binary> {
    if !Toolchain::Default.is_chosen() || !require("pkg-config", source) {
        return None;
    }
    let flags = Command::new("pkg-config").args(["--cflags", "--libs"]).args(packages).finish();
    if !flags.status.success() {
        skip(&format!("{source}: pkg-config does not find all of {packages:?}"));
        return None;
    }
    let compile =
        flags.stdout.split_whitespace().fold(Toolchain::Default.compile(source), |compile, flag| {
            if flag.starts_with("-I") { compile.flag(flag) } else { compile.link_flag(flag) }
        });
    Some(compile.program())
}

fn is_installed(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_ok()
}
