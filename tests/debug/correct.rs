//! Correct programs notice nothing, even where the debug allocator is their `malloc`.

use std::process::Command;

use vtheap::DefaultHeap;
use vtheap::capi::{VTH_OK, VTH_WRONG_KIND, vth_debug_check, vth_default};

use crate::native::{Link, Run, Toolchain, in_checkout, require, toolchains};
use crate::{compile, has_lines, marked, run, sites};

const AT_EXIT: &str = ", at exit";

/// Each setting is how the case gets its allocator, and whether `VTHEAP_DEBUG` is on.
fn check(case: &str, settings: &[(&str, bool)]) {
    // The two compilers of one system would run the same code of ours.
    for toolchain in toolchains().take(1) {
        let program = compile(toolchain, "correct.cpp").program();
        for &(subject, debugged) in settings {
            assert_eq!(run(&program, &[case, subject], debugged).stderr, "");
        }
    }
}

macro_rules! cases {
    ($settings:expr => $($case:ident)*) => {$(
        #[test]
        fn $case() {
            check(stringify!($case), &$settings);
        }
    )*};
}

cases!([("plain", false), ("plain", true), ("wrapped", false)] =>
    handles_and_statuses exact_counters capacity region region_in_a_block freed_memory_is_readable threads_and_fork);
cases!([("plain", false), ("plain", true)] =>
    bounded_quarantine guards_give_way_unless_told_not_to second_slots_of_a_pair blocks_older_than_a_takeover
    bad_arguments shared_quarantine double_free_after_the_quarantine options_of_the_first_release);

#[test]
fn it_serves_as_malloc() {
    let Some(toolchain) = toolchains().find(|&toolchain| toolchain == Toolchain::Default) else { return };
    let preload = crate::native::preload();
    let debugged =
        |command: &mut Command| command.env("LD_PRELOAD", preload).env("VTHEAP_DEBUG", "1").succeed();

    let program = compile(toolchain, "preloaded.cpp").flag("-fno-builtin").link(Link::None).program();
    let report = debugged(&mut program.command()).stderr;
    assert_eq!(report.matches("heap \"default\" found a write after free").count(), 2000);
    if has_lines(toolchain) {
        let line = &marked("preloaded.cpp", "new")[0];
        let report = report.split(AT_EXIT).next().unwrap();
        assert!(sites(report, "allocated in:").iter().all(|site| site.ends_with(line)), "{report:.2000}");
    }

    if require("git", "a run on the preloaded debug allocator") {
        let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [mut plain, mut preloaded] = [Command::new("sh"), Command::new("sh")];
        let script = in_checkout("tests-c/preload/history.sh");
        let expected = plain.arg(&script).current_dir(&dirs[0]).succeed();
        let outcome = debugged(preloaded.arg(&script).current_dir(&dirs[1]));
        assert_eq!(outcome.stdout, expected.stdout);
        // Each program ends with a list of what it did not free.
        let is_listed = |line: &&str| line.starts_with("  ") || line.ends_with(AT_EXIT);
        assert!(
            outcome.stderr.lines().filter(|line| !is_listed(line)).eq(expected.stderr.lines()),
            "{outcome}"
        );
    }
}

#[global_allocator]
static HEAP: DefaultHeap = DefaultHeap;

/// Runs itself again under `VTHEAP_DEBUG=1`, and overruns a block there.
#[test]
fn it_serves_as_the_global_allocator() {
    // SAFETY: the default heap is never destroyed.
    let check = || unsafe { vth_debug_check(vth_default()) };
    if check() == VTH_WRONG_KIND {
        let mut this_test = Command::new(std::env::current_exe().unwrap());
        let outcome = this_test.arg("it_serves_as_the_global_allocator").env("VTHEAP_DEBUG", "1").succeed();
        assert!(outcome.stderr.contains("heap \"default\" found an overrun"), "{outcome}");
        assert!(
            cfg!(windows)
                || !has_lines(Toolchain::Default)
                || sites(&outcome.stderr, "allocated in:")[0].contains("correct.rs"),
            "{outcome}"
        );
        return;
    }
    std::thread::spawn(|| std::backtrace::Backtrace::force_capture().to_string()).join().unwrap();
    assert_eq!(check(), VTH_OK);
    let mut name = Vec::<u8>::with_capacity(10);
    // SAFETY: the byte after the block is the debug allocator's guard.
    unsafe { std::hint::black_box(name.as_mut_ptr()).add(10).write_volatile(1) };
    assert_ne!(check(), VTH_OK);
}
