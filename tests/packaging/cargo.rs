//! Rust users: the packaged crate, and a dependency by git URL.

use std::fs;

use crate::native::{self, Run, Toolchain, cache_dir, cargo, in_checkout};

#[test]
fn the_package_builds_and_has_the_cmake_files() {
    if !Toolchain::Default.is_chosen() {
        return;
    }
    let target_dir = cache_dir("package");
    cargo().args(["package", "--allow-dirty", "--target-dir"]).arg(&target_dir).succeed();
    let unpacked = target_dir.join(concat!("package/vtheap-", env!("CARGO_PKG_VERSION")));
    for file in [
        "CMakeLists.txt",
        "cmake/install.cmake",
        "examples/containers/main.cpp",
        "include/vtheap.h",
        "include/vtheap.hpp",
    ] {
        assert_eq!(fs::read(unpacked.join(file)).unwrap(), fs::read(in_checkout(file)).unwrap());
    }
}

#[test]
fn a_git_dependent_runs_and_compiles_no_test_tools() {
    if !Toolchain::Default.is_chosen() || !native::require("git", "depending on the crate by git URL") {
        return;
    }
    let project = tempfile::tempdir().unwrap();
    let manifest = format!(
        "package = {{ name = 'dependent', edition = '2024' }}\n\
         bin = [{{ name = 'dependent', path = 'main.rs' }}]\n\
         dependencies.vtheap.git = '{}'",
        crate::git_url("cargo.git")
    );
    fs::write(project.path().join("Cargo.toml"), manifest).unwrap();
    fs::copy(in_checkout("tests-c/consumer/main.rs"), project.path().join("main.rs")).unwrap();

    // With no C compiler for `cc` to call, compiling the harness would fail.
    let mut run = cargo();
    run.args(["run", "--color=never", "--target-dir=target"]).envs([("CC", "false"), ("CXX", "false")]);
    let outcome = run.env("CARGO_TERM_QUIET", "false").current_dir(&project).succeed();
    assert_eq!(outcome.stdout, "owned: true\n");
    let compiled = |name| outcome.stderr.contains(&format!("Compiling {name} v"));
    assert!(compiled("vtheap") && !compiled("cbindgen") && !compiled("cc"), "{outcome}");
}
