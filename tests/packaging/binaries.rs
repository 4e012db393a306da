//! What the built files hold, and what they cost a plugin.

use std::fs;
use std::path::Path;

use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection};

use crate::native::{self, Link, Run, Toolchain, in_checkout};
use crate::{exports, systems};

const SIZE_LIMIT: u64 = 500 << 10;

/// The functions that vtheap.h declares, sorted.
pub fn declared_functions() -> Vec<String> {
    let header = fs::read_to_string(in_checkout("include/vtheap.h")).unwrap();
    let declarations = header.lines().filter(|line| line.starts_with(char::is_lowercase));
    let names = declarations.filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next());
    let mut names: Vec<_> = names.filter(|name| name.starts_with("vth_")).map(String::from).collect();
    names.sort();
    names
}

#[test]
fn the_shared_library_exports_the_headers_functions_and_nothing_else() {
    for toolchain in systems() {
        assert_eq!(exports(&toolchain.library().shared), declared_functions());
    }
}

/// `cargo test --test packaging adds -- --nocapture` prints the figures in docs/linking.md.
#[test]
fn a_static_copy_adds_little_to_a_stripped_plugin() {
    for toolchain in systems().filter(|toolchain| toolchain.links().any(|link| link == Link::Static)) {
        // Microsoft's symbols are in a file of their own.
        let flags = match toolchain.is_windows() {
            true => ["-Wl,/opt:noref", "-Wl,/opt:ref"],
            false => ["-Wl,-s", "-Wl,-s,--gc-sections"],
        };
        let [added, used] = flags.map(|flag| {
            let plugin = toolchain.compile("tests-c/consumer/plugin.cpp").link_flag(flag);
            let size = |link| fs::metadata(plugin.clone().link(link).plugin().path).unwrap().len();
            size(Link::Static) - size(Link::Shared)
        });
        let relinked = toolchain.compile("tests-c/consumer/plugin.cpp").link_flag(flags[1]);
        let [with, without] = [relinked.clone().source("src/redirect/start.c").link(Link::Static), relinked]
            .map(|plugin| fs::metadata(plugin.plugin().path).unwrap().len());
        let [whole, one_heap, malloc] = [added, used, with - without].map(|bytes| bytes.div_ceil(1024));
        println!(
            "{}: KiB for the whole library: {whole}, a heap: {one_heap}, malloc: {malloc}",
            toolchain.target()
        );
        assert!(added < SIZE_LIMIT, "{added} bytes");
    }
}

#[test]
fn the_library_starts_no_thread() {
    for toolchain in systems() {
        let host = toolchain.compile("tests-c/consumer/guest.c").link(Link::None).program();
        host.command().arg(&toolchain.library().shared).succeed();
    }
}

#[test]
fn a_fully_static_program_ends_cleanly() {
    for toolchain in native::linux_toolchains() {
        let build = toolchain.compile("tests-c/consumer/late.c").link(Link::Static).link_flag("-static");
        let reports = |build: native::Compile, debugged| {
            let outcome = build.program().command().env("VTHEAP_DEBUG", debugged).succeed();
            assert!(outcome.stdout.ends_with("finished\n"), "{outcome}");
            outcome.stderr
        };
        assert_eq!(reports(build.clone(), "0"), "");
        assert!(reports(build.clone(), "1").contains("300 bytes, at exit"));
        if native::require("addr2line", "names in a static program's reports") {
            let report = reports(build.link_flag("-Wl,--eh-frame-hdr"), "1");
            assert!(report.contains("from use_a_heap"), "{report}");
        }
    }
}

#[test]
fn the_rig_loads_the_c_runtime_that_is_asked_for() {
    if !Toolchain::Msvc.is_chosen() {
        return;
    }
    let program = Toolchain::Msvc.compile("tests-c/windows/runtime.c").link(Link::None).program();
    for maker in ["wine", "microsoft"] {
        let outcome = program.command().env("VTHEAP_RUNTIME", maker).succeed();
        assert_eq!(outcome.stdout, format!("{maker} {maker}\n"));
    }
}

/// The names of the sections in all of an archive's objects, with their contents.
fn sections(archive: &Path) -> Vec<(String, Vec<u8>)> {
    let bytes = fs::read(archive).unwrap();
    let members = ArchiveFile::parse(&*bytes).unwrap().members().map(|member| member.unwrap());
    // What does not parse is an import stub.
    let objects = members.filter_map(|member| object::File::parse(member.data(&*bytes).unwrap()).ok());
    let owned = |section: object::Section| (section.name().unwrap().into(), section.data().unwrap().into());
    objects.flat_map(|object| object.sections().map(owned).collect::<Vec<_>>()).collect()
}

#[test]
fn the_static_library_has_no_initialisers_and_names_no_c_runtime() {
    for toolchain in native::toolchains().filter(|it| matches!(it, Toolchain::Default | Toolchain::Msvc)) {
        let sections = sections(&toolchain.library().archive);
        assert!(sections.iter().any(|(name, _)| name.starts_with(".text")));
        for (name, contents) in sections {
            let initialisers = [".init_array", ".ctors", ".CRT$XC", ".CRT$XI"];
            assert!(!initialisers.iter().any(|prefix| name.starts_with(prefix)), "{name}");
            // A linker directive would tie the library to /MT or to /MD.
            let text = String::from_utf8_lossy(&contents).to_uppercase();
            assert!(
                name != ".drectve" || !text.contains("DEFAULTLIB") && !text.contains("MISMATCH"),
                "{text}"
            );
        }
    }
}
