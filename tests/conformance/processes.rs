//! Running a test in a process of its own, which is this program again, and the rules that need one.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use vtheap::capi::*;

use crate::catalog::LAYOUTS;
use crate::kit::foreign::ClassKind;
use crate::kit::{Client, Face, Source, Subject};
use crate::native::{Outcome, Run};

const CASE: &str = "VTHEAP_TEST_CASE";

fn this_program() -> Command {
    Command::new(env::current_exe().unwrap())
}

/// Runs the calling test again, for each case in a new process, where this does not return.
fn in_new_processes(cases: usize, body: impl FnOnce(usize)) -> impl Iterator<Item = Outcome> {
    if let Ok(case) = env::var(CASE) {
        body(case.parse().unwrap());
        std::process::exit(0);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    (0..cases).map(move |case| {
        this_program().args([&test, "--exact", "--nocapture"]).env(CASE, case.to_string()).finish()
    })
}

/// Runs the calling test in a process of its own, once, unless this is that process. The report handler and
/// the pool of free pages are the process's, so tests that shared one would have to take turns.
pub fn ran_in_own_process() -> bool {
    const ISOLATED: &str = "VTHEAP_TEST_ISOLATED";
    thread_local!(static HAS_RUN: Cell<bool> = const { Cell::new(false) });
    let thread = std::thread::current();
    // With `--test-threads=1`, tests may run on the main thread, and take turns anyway.
    let Some(test) = thread.name().filter(|&name| name != "main" && env::var_os(ISOLATED).is_none()) else {
        return false;
    };
    if !HAS_RUN.replace(true) {
        let mut child = this_program();
        let child = child.args([test, "--exact", "--include-ignored", "--nocapture"]).env(ISOLATED, "1");
        print!("{}", child.finish_within(Duration::from_secs(24 * 3600)).success().stdout);
    }
    true
}

/// A test that unwinds ends with the status 101.
fn expect_abort(outcome: &Outcome, message: &str) {
    assert!(!matches!(outcome.status.code(), Some(0 | 101)) && outcome.stderr.contains(message), "{outcome}");
}

#[test]
fn an_exception_from_a_wrapped_class_aborts_with_a_message() {
    let outcomes = in_new_processes(LAYOUTS.len(), |case| {
        let subject = Subject::new(&Source::Class(ClassKind::Throwing, LAYOUTS[case]));
        subject.through([Face::C, Face::Mt, Face::Dl(VTH_DL_MSVC)][case]).allocate(10, None);
    });
    outcomes.for_each(|outcome| expect_abort(&outcome, "vtheap: "));
}

struct Panicking;

// SAFETY: it gives out nothing. It does unwind, which is what is under test.
unsafe impl GlobalAlloc for Panicking {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        panic!("out of patience")
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[test]
fn a_panic_in_a_wrapped_allocator_aborts_with_its_message() {
    let faces = [Face::Dl(VTH_DL_ITANIUM), Face::Rust];
    let outcomes = in_new_processes(faces.len(), |case| {
        let adapter = vtheap::Adapter::from_global(Panicking).unwrap();
        Client::new(adapter.as_ptr(), faces[case]).allocate(10, None);
    });
    outcomes.for_each(|outcome| expect_abort(&outcome, "out of patience"));
}

#[test]
fn without_a_handler_misuse_goes_to_standard_error_once() {
    let outcomes = in_new_processes(1, |_| {
        let subject = Subject::new(&Source::Heap);
        let client = subject.through(Face::Dl(VTH_DL_MSVC));
        let block = client.allocate(10, None).unwrap();
        client.free(block);
        client.free(block);
        subject.finish();
    });
    for outcome in outcomes.map(Outcome::success) {
        let reports: Vec<_> = outcome.stderr.lines().filter(|line| line.starts_with("vtheap: ")).collect();
        assert!(
            matches!(reports[..], [line] if line.ends_with("double free: the block is already free")),
            "{outcome}"
        );
    }
}

/// Every correct program behaves as before, and an incorrect one is still refused.
#[test]
fn heaps_keep_the_rules_under_vtheap_debug() {
    let mut again = this_program();
    again
        .args(["--skip", "processes::", "--skip", "stacks::", "--skip", "property::"])
        .env("VTHEAP_DEBUG", "1")
        .env("VTHEAP_SOURCE", "Process,Heap,Capped(16,Region(16,Region(1048576)");
    if cfg!(windows) {
        // Each of their thousands of reports would read the program's debug information.
        again.args(["--skip", "misuse::", "--skip", "with_live_blocks", "--skip", "innermost"]);
    }
    // With no `addr2line` to be found, the many reports give offsets, and take no time.
    let has_no_addr2line = |directory: &PathBuf| !directory.join("addr2line").exists();
    let path = env::join_paths(env::split_paths(&env::var_os("PATH").unwrap()).filter(has_no_addr2line));
    again.env("VTHEAP_STRESS_SECONDS", "0.5").env("PATH", path.unwrap()).succeed();
}
