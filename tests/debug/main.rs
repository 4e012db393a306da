//! The debug allocator, as C++ programs meet it.

#[path = "../native/mod.rs"]
mod native;

mod correct;
mod faults;
mod sites;
mod tools;

use native::{Binary, Link, Outcome, Run, Toolchain};

fn compile(toolchain: Toolchain, file: &str) -> native::Compile {
    let compile = toolchain.compile(format!("tests-c/debug/{file}")).flag("-fomit-frame-pointer");
    match toolchain {
        // Names and lines come from a PDB.
        Toolchain::Msvc => compile.flag("-gcodeview").link_flag("-Wl,/debug"),
        // Wine's dbghelp gives a function the last line of a section that ends where it starts.
        Toolchain::Mingw => compile.flag("-fno-function-sections"),
        Toolchain::Default | Toolchain::Clang => compile,
    }
}

fn faults(toolchain: Toolchain) -> Binary {
    compile(toolchain, "faults.cpp").link(toolchain.links().next().unwrap_or(Link::Shared)).program()
}

/// Runs a case with `VTHEAP_DEBUG` on or off.
fn run(program: &Binary, arguments: &[&str], debugged: bool) -> Outcome {
    program.command().args(arguments).env("VTHEAP_DEBUG", if debugged { "1" } else { "0" }).succeed()
}

fn has_lines(toolchain: Toolchain) -> bool {
    toolchain.is_windows() || native::require("addr2line", "names and lines in reports")
}

/// `file:line` for each line of a source that ends in `// @mark`.
fn marked(file: &str, mark: &str) -> Vec<String> {
    let source = std::fs::read_to_string(native::in_checkout("tests-c/debug").join(file)).unwrap();
    let lines = source.lines().zip(1..).filter(|(line, _)| line.ends_with(&format!("// @{mark}")));
    lines.map(|(_, number)| format!("{file}:{number}")).collect()
}

/// The first frame of each stack whose heading ends so.
fn sites<'a>(report: &'a str, heading: &str) -> Vec<&'a str> {
    let pairs = report.lines().zip(report.lines().skip(1));
    pairs.filter(|(line, _)| line.ends_with(heading)).map(|(_, frame)| frame.trim()).collect()
}

/// Holds a frame of faults.cpp against the function of `game` that it should be.
#[track_caller]
fn assert_in(toolchain: Toolchain, frame: &str, function: &str) {
    let matches = if has_lines(toolchain) {
        frame.starts_with(&format!("game::{function}")) && frame.ends_with(&marked("faults.cpp", function)[0])
    } else {
        frame.contains("faults.exe+0x")
    };
    assert!(matches, "{toolchain:?}: {frame:?} is not in {function}");
}
