//! `<vtheap/liber.hpp>` puts a mod on a heap, with a stand-in for libER as a static library and as a DLL.

mod native;

use std::path::PathBuf;
use std::process::Command;

use native::{Compile, Link, Outcome, Run, Toolchain, in_checkout, windows_toolchains};

fn compile(toolchain: Toolchain, source: &str) -> Compile {
    let stand_in = format!("-I{}", in_checkout("tests-c/liber/stand_in").display());
    toolchain.compile(source).flag("-std=c++20").flag(&stand_in).flag("-DVTH_LIBER_CAPACITY=(64<<20)")
}

/// What the linker is given for the static library and for the DLL, and the DLL's folder.
fn libraries(toolchain: Toolchain) -> ([PathBuf; 2], PathBuf) {
    let library = compile(toolchain, "tests-c/liber/stand_in/allocator.cpp");
    let library =
        library.source("tests-c/liber/stand_in/game.cpp").flag("-DLIBERAPI_EXPORT").link(Link::None);
    let dll = library.clone().plugin().path;
    let archive = tempfile::Builder::new().suffix(".lib").tempfile_in(dll.parent().unwrap()).unwrap();
    let archiver = std::env::var("AR_x86_64_pc_windows_msvc").unwrap();
    Command::new(archiver)
        .arg(format!("/out:{}", archive.path().display()))
        .args(library.objects())
        .succeed();
    let archived = dll.with_file_name("static.lib");
    archive.persist(&archived).unwrap();
    ([archived, dll.with_extension("lib")], dll.parent().unwrap().into())
}

fn the_mod(toolchain: Toolchain) -> Compile {
    compile(toolchain, "tests-c/liber/mod.cpp").source("include/vtheap/liber.cpp").link(Link::Static)
}

fn msvc() -> impl Iterator<Item = Toolchain> {
    windows_toolchains().filter(|toolchain| *toolchain == Toolchain::Msvc)
}

#[test]
fn containers_and_pointers_are_on_the_heap_and_the_games_objects_go_to_the_game() {
    for toolchain in msvc() {
        let (libraries, folder) = libraries(toolchain);
        for library in libraries {
            let program = the_mod(toolchain).link_flag(library.to_str().unwrap()).program();
            assert_eq!(program.command().env("WINEPATH", &folder).succeed().stderr, "");
        }
    }
}

#[track_caller]
fn assert_fails(outcome: Outcome, message: &str) {
    assert!(!outcome.status.success() && outcome.stderr.contains(message), "{outcome}");
}

#[test]
fn an_override_of_the_mods_own_does_not_link() {
    for toolchain in msvc() {
        let (objects, folder) =
            (the_mod(toolchain).flag("-DOWN_OVERRIDE").objects(), tempfile::tempdir().unwrap());
        let link =
            toolchain.compiler(true).args(objects).arg("-o").arg(folder.path().join("mod.exe")).finish();
        assert_fails(link, "duplicate symbol");
    }
}

#[test]
fn another_abi_or_libers_own_build_does_not_compile() {
    for toolchain in windows_toolchains() {
        let mut compiler = toolchain.compiler(true);
        compiler.args(["-E", "-DLIBERAPI_EXPORT"]).arg(in_checkout("include/vtheap/liber.hpp"));
        let is_msvc = toolchain == Toolchain::Msvc;
        assert_fails(
            compiler.finish(),
            if is_msvc { "not in libER's own build" } else { "need Microsoft's C++ ABI" },
        );
    }
}
