//! vtheap.hpp, under each toolchain. The programs are in tests-c/cpp/.

mod native;

use std::process::Command;

use native::{Compile, Link, Run, Toolchain, linux_toolchains, toolchains, windows_toolchains};

fn compile(toolchain: Toolchain, name: &str) -> Compile {
    toolchain.compile(format!("tests-c/cpp/{name}.cpp"))
}

/// As a game's code base might build it. Unoptimised, since that compiles fastest.
fn bare(toolchain: Toolchain, name: &str) -> Compile {
    let build = compile(toolchain, name).flag("-O0").flag("-fno-exceptions").flag("-fno-rtti");
    if toolchain.is_windows() { build.flag("-includewindows.h") } else { build }
}

#[track_caller]
fn passes(command: &mut Command) {
    let outcome = command.succeed();
    assert!(outcome.stdout == "passed\n" && outcome.stderr.is_empty(), "{outcome}");
}

#[track_caller]
fn passes_with_and_without_debugging(command: &mut Command) {
    passes(command);
    let outcome = command.env("VTHEAP_DEBUG", "1").succeed();
    // Globals that are never freed are listed at exit.
    let mut reports = outcome.stderr.lines().filter(|line| !line.starts_with("  "));
    assert!(outcome.stdout == "passed\n" && reports.all(|line| line.ends_with(", at exit")), "{outcome}");
}

#[track_caller]
fn fails(command: &mut Command, message: &str) {
    let outcome = command.finish();
    assert!(!outcome.status.success() && outcome.stderr.contains(message), "{outcome}");
}

#[test]
fn every_part_works() {
    for toolchain in toolchains() {
        for link in toolchain.links() {
            passes_with_and_without_debugging(&mut compile(toolchain, "api").link(link).program().command());
        }
    }
}

#[test]
fn every_part_works_without_exceptions_or_rtti() {
    for toolchain in toolchains() {
        let program = bare(toolchain, "api").program();
        passes(&mut program.command());
        fails(program.command().arg("exhaust"), "vtheap: out of memory");
        fails(program.command().arg("use-empty-owner"), "vtheap: the allocator is empty");
    }
}

#[test]
fn strict_warnings_find_nothing() {
    let warnings = "-pedantic -Wshadow -Wconversion -Wsign-conversion -Wold-style-cast -Wcast-qual -Wundef";
    for toolchain in toolchains() {
        let build = compile(toolchain, "instances").flag("-std=c++20").flag("-O0");
        assert!(warnings.split(' ').fold(build, Compile::flag).objects()[0].exists());
    }
}

#[test]
fn the_vptr_sanitizer_accepts_the_right_type_only() {
    for toolchain in linux_toolchains() {
        let runtime = toolchain.compiler(true).arg("-print-file-name=libubsan.so").succeed().stdout;
        if !runtime.starts_with('/') {
            native::skip("-fsanitize=vptr: libubsan is not installed");
            continue;
        }
        let flags = ["-O0", "-fsanitize=vptr,null,alignment", "-fno-sanitize-recover=all"];
        let objects = flags.into_iter().fold(compile(toolchain, "api"), Compile::flag);
        // Clang's own runtime is a package of its own, and GCC's serves it as well.
        let build = match toolchain {
            Toolchain::Clang => objects.link_flag("-fno-sanitize=all").link_flag(runtime.trim()),
            _ => objects,
        };
        let program = build.program();
        passes(&mut program.command());
        fails(program.command().arg("wrong-type"), "object is of type 'from::DLKR::DLAllocator'");
    }
}

#[test]
fn a_declaration_that_the_compiler_would_bypass_is_refused() {
    for toolchain in toolchains() {
        let mut compiler = toolchain.compiler(true);
        compiler.args(["-std=c++17", "-fsyntax-only", "-Iinclude", "tests-c/cpp/unnamed.cpp"]);
        fails(compiler.current_dir(native::in_checkout("")), "in an unnamed namespace");
    }
}

#[test]
fn a_game_allocator_is_refused_with_debug_iterators() {
    for toolchain in toolchains() {
        let compile = |level| {
            let mut compiler = toolchain.compiler(true);
            compiler.args(["-std=c++17", "-fsyntax-only", "-Iinclude", "tests-c/cpp/game_vector.cpp"]);
            compiler.arg(format!("-D_ITERATOR_DEBUG_LEVEL={level}")).current_dir(native::in_checkout(""));
            compiler
        };
        compile(0).succeed();
        fails(&mut compile(2), "Define _ITERATOR_DEBUG_LEVEL=0");
    }
}

#[test]
fn plugins_unload_and_leave_nothing_dangling() {
    for toolchain in toolchains() {
        let host = compile(toolchain, "host").program();
        for link in toolchain.links() {
            let plugin = compile(toolchain, "plugin").link(link).plugin();
            let shares_library = link == Link::Shared;
            for scenario in ["scoped", "static"].into_iter().chain(shares_library.then_some("types")) {
                passes_with_and_without_debugging(host.command().arg(scenario).arg(&plugin.path));
            }
        }
    }
}

#[test]
fn a_plugins_inline_functions_call_its_own_copy_of_the_library() {
    for toolchain in linux_toolchains() {
        let host = compile(toolchain, "host").flag("-O0").link_flag("-rdynamic").program();
        let plugin = compile(toolchain, "plugin").flag("-O0").link(Link::Static).plugin();
        passes(host.command().arg("scoped").arg(&plugin.path));
    }
}

/// libstdc++'s DLL would keep its own operator delete.
fn with_one_operator_new(build: Compile, toolchain: Toolchain) -> Compile {
    if toolchain == Toolchain::Mingw { build.link_flag("-static-libstdc++") } else { build }
}

#[test]
fn a_program_replaces_new_and_delete() {
    for toolchain in toolchains() {
        let linked = toolchain.links().map(|link| compile(toolchain, "global_new").link(link));
        for build in linked.chain([bare(toolchain, "global_new")]) {
            passes_with_and_without_debugging(
                &mut with_one_operator_new(build, toolchain).program().command(),
            );
        }
    }
}

#[test]
fn a_dll_replaces_new_and_delete() {
    for toolchain in windows_toolchains() {
        let host = compile(toolchain, "host").program();
        for link in toolchain.links() {
            let plugin =
                with_one_operator_new(compile(toolchain, "global_new").link(link), toolchain).plugin();
            passes_with_and_without_debugging(host.command().arg("global-new").arg(&plugin.path));
        }
    }
}
