//! Programs that know nothing of the heap give the same output on it as on the C library's `malloc`.

mod native;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use native::{Compile, Link, Run, Toolchain, in_checkout};

/// `None` in a run that builds for Windows.
fn preload() -> Option<&'static Path> {
    Toolchain::Default.is_chosen().then(native::preload)
}

/// `command` is given a file of tests-c/preload/, and an empty directory to work in.
fn check_same_output(needed: &str, command: &[&str], file: &str) {
    let Some(preload) = preload().filter(|_| native::require(needed, "a run on the preloaded heap")) else {
        return;
    };
    let output = |preload: &Path| {
        let dir = tempfile::tempdir().unwrap();
        let mut run = Command::new(command[0]);
        run.args(&command[1..]).arg(in_checkout("tests-c/preload").join(file));
        let outcome = run.current_dir(&dir).env("LD_PRELOAD", preload).succeed();
        (outcome.stdout, outcome.stderr)
    };
    let expected = output(Path::new(""));
    assert!(!expected.0.is_empty());
    assert_eq!(output(preload), expected);
}

fn compile(file: &str) -> Compile {
    let compile = Toolchain::Default.compile(format!("tests-c/preload/{file}")).flag("-fno-builtin");
    compile.link(Link::None)
}

#[test]
fn it_serves_the_whole_family_and_every_operator() {
    let Some(preload) = preload() else { return };
    let probe = compile("probe.cpp").link(Link::Shared).program();
    assert_eq!(probe.command().env("LD_PRELOAD", preload).succeed().stderr, "");
    assert!(!probe.command().finish().status.success());
}

#[test]
fn a_programs_own_operators_get_the_calls_of_the_other_forms() {
    let Some(preload) = preload() else { return };
    let program = compile("own_operators.cpp").source("tests-c/redirect/replaced_new.cpp");
    let program = program.flag("-Wno-sized-deallocation").program();
    assert_eq!(program.command().env("LD_PRELOAD", preload).succeed().stderr, "");
}

#[test]
fn fork_waits_for_stdio_and_other_handlers_before_it_holds_the_heap() {
    let Some(preload) = preload() else { return };
    let program = compile("fork.c").program();
    program.command().env("LD_PRELOAD", preload).finish_within(Duration::from_secs(120)).success();
}

#[test]
fn reports_at_exit_outlast_a_closed_standard_error() {
    let Some(preload) = preload() else { return };
    let program = compile("closes_stderr.c").program();
    for (name, line) in
        [("VTHEAP_DEBUG", "leaked 1000 bytes in 1 block(s)"), ("VTHEAP_STATS", "memory in use by 1")]
    {
        let outcome = program.command().env("LD_PRELOAD", preload).env(name, "1").succeed();
        assert!(outcome.stderr.contains(line), "{outcome}");
        let reused = program.command().arg("reuse").env("LD_PRELOAD", preload).env(name, "1").succeed();
        assert_eq!(reused.stdout, "", "a report went into the program's own file");
    }
}

#[test]
fn the_cpp_compiler() {
    check_same_output("c++", &["c++", "-std=c++17", "-O2", "-S", "-o", "-"], "templates.cpp");
}

#[test]
fn python_with_threads() {
    check_same_output("python3", &["env", "PYTHONMALLOC=malloc", "python3"], "threads.py");
}

#[test]
fn perl() {
    check_same_output("perl", &["perl"], "hashes.pl");
}

#[test]
fn git() {
    check_same_output("git", &["sh"], "history.sh");
}
