//! Rust users: the packaged crate, and a dependency by git URL.

use std::fs;

use crate::binaries::declared_functions;
use crate::exports;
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

/// One test, so that one build of the dependencies serves every step.
#[test]
fn a_git_dependent_compiles_no_test_tools_and_exports_only_what_it_asks_for() {
    if !Toolchain::Default.is_chosen() || !native::require("git", "depending on the crate by git URL") {
        return;
    }
    let project = tempfile::tempdir().unwrap();
    let manifest = format!(
        "package = {{ name = 'dependent', edition = '2024' }}\n\
         lib = {{ name = 'plugin', path = 'plugin.rs', crate-type = ['cdylib'] }}\n\
         bin = [{{ name = 'dependent', path = 'main.rs' }}]\n\
         dependencies.vtheap.git = '{}'",
        crate::git_url("cargo.git")
    );
    fs::write(project.path().join("Cargo.toml"), manifest).unwrap();
    for file in ["main.rs", "plugin.rs"] {
        fs::copy(in_checkout("tests-c/consumer").join(file), project.path().join(file)).unwrap();
    }
    let run = |arguments: &[&str]| {
        // With no C compiler for `cc` to call, compiling the harness would fail.
        let mut run = cargo();
        run.args(arguments).args(["--color=never", "--target-dir=target"]);
        run.envs([("CC", "false"), ("CXX", "false"), ("CARGO_TERM_QUIET", "false")]);
        run.current_dir(&project).succeed()
    };
    let exported = |file| exports(&project.path().join("target/debug").join(file));

    let outcome = run(&["run"]);
    assert_eq!(outcome.stdout, "owned: true\n");
    let compiled = |name| outcome.stderr.contains(&format!("Compiling {name} v"));
    assert!(compiled("vtheap") && !compiled("cbindgen") && !compiled("cc"), "{outcome}");

    run(&["build", "--lib"]);
    assert_eq!(exported("libplugin.so"), ["plugin_allocator"]);
    run(&["build", "--lib", "--features=vtheap/export"]);
    assert_eq!(exported("libplugin.so")[1..], declared_functions());

    // Built for its own sake, the crate is the C library.
    run(&["build", "--manifest-path", in_checkout("Cargo.toml").to_str().unwrap()]);
    assert_eq!(exported("libvtheap.so"), declared_functions());
}
