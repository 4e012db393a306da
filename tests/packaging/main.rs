//! The library as users receive it: consumers outside the checkout, built by each route and run.

// These tests drive the Windows builds from Linux.
#![cfg(target_os = "linux")]

#[path = "../native/mod.rs"]
mod native;

mod archives;
mod binaries;
mod cargo;
mod cmake;
mod consumer;
mod visual_studio;

use std::path::Path;
use std::process::Command;

use native::{Run, Toolchain};

/// A toolchain for each build of the library: Clang's is the default compiler's.
fn systems() -> impl Iterator<Item = Toolchain> {
    native::toolchains().filter(|toolchain| *toolchain != Toolchain::Clang)
}

/// The URL of a repository whose `main` is the checkout as it stands, committed or not.
fn git_url(name: &str) -> String {
    let repository = native::cache_dir(name);
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_DIR", &repository).env_remove("GIT_INDEX_FILE");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]);
        git.args(arguments).current_dir(native::in_checkout("")).succeed();
    };
    git(&["init", "--bare", "--initial-branch=main"]);
    git(&["--work-tree=.", "add", "--all"]);
    git(&["--work-tree=.", "commit", "--allow-empty", "--message=Snapshot"]);
    format!("file://{}", repository.display())
}

/// The names that a `.so` or `.dll` exports, sorted.
fn exports(binary: &Path) -> Vec<String> {
    use object::Object;
    let bytes = std::fs::read(binary).unwrap();
    let exports = object::File::parse(&*bytes).unwrap().exports().unwrap();
    let mut names: Vec<String> = exports.iter().map(|it| String::from_utf8_lossy(it.name()).into()).collect();
    names.sort();
    names
}
