//! C++ users who build the library from source, with Rust.

use crate::consumer::Consumer;
use crate::native::{Run, Toolchain, cache_dir, in_checkout, require};
use crate::{git_url, systems};

#[test]
fn by_subdirectory() {
    for toolchain in systems().filter(|_| require("cmake", "the add_subdirectory consumer")) {
        let reuse = format!("-DVTHEAP_CARGO_DIR={}", cache_dir("cmake").display());
        Consumer::with_rust(toolchain).check_cmake("add_subdirectory", in_checkout(""), &[reuse]);
    }
}

#[test]
fn by_fetch_content() {
    if Toolchain::Default.is_chosen()
        && ["cmake", "git"].iter().all(|tool| require(tool, "the FetchContent consumer"))
    {
        Consumer::with_rust(Toolchain::Default).check_cmake("FetchContent", git_url("cmake.git"), &[]);
    }
}

/// In each case CMAKE_SYSTEM_PROCESSOR says x86-64.
#[test]
fn a_compiler_for_another_target_is_refused_with_the_reason() {
    if !Toolchain::Clang.is_chosen() || !require("cmake", "refusing other targets") {
        return;
    }
    let clang = Toolchain::Clang.compiler(false).get_program().to_owned();
    let mut cases = vec![(clang, "--target=aarch64-linux-gnu -ffreestanding", "supports only x86-64")];
    if require("musl-gcc", "refusing musl") {
        cases.push(("musl-gcc".into(), "", "does not support musl"));
    }
    for (compiler, flags, reason) in cases {
        let user = Consumer::with_rust(Toolchain::Default);
        let outcome = user
            .command("cmake")
            .args(["-B", "build", "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY", "-S"])
            .arg(in_checkout(""))
            .env("CC", compiler)
            .env("CFLAGS", flags)
            .finish();
        let message = outcome.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(!outcome.status.success() && message.contains(reason), "{outcome}");
    }
}
