//! Each fault gives one report, in these words.

use crate::native::{Run, toolchains};
use crate::{assert_in, compile, faults, run, sites};

/// `@` in `headline` stands for the address that the case prints. `stacks` are the report's headings.
fn check(case: &str, headline: &str, stacks: &[&str]) {
    for toolchain in toolchains() {
        for (debugged, name) in [(false, "debug allocator 0x"), (true, "heap \"scene\" ")] {
            let outcome = run(&faults(toolchain), &[case], debugged);
            let report = &outcome.stderr;
            let first = report.lines().next().unwrap_or_default();
            assert!(first.starts_with(&format!("vtheap: {name}")), "{outcome}");
            assert!(first.ends_with(&headline.replace('@', &outcome.stdout)), "{outcome}");
            assert_eq!(
                report.matches("vtheap: ").count(),
                1 + usize::from(["overrun_at_destroy", "overrun_out_of_scope"].contains(&case)),
                "{outcome}"
            );
            for (heading, function) in
                [("allocated in:", "make_name"), ("freed in:", "drop_name"), ("refused in:", "drop_name")]
            {
                if stacks.iter().any(|stack| heading.starts_with(stack)) {
                    assert_in(toolchain, sites(report, heading)[0], function);
                }
            }
        }
    }
}

macro_rules! cases {
    ($($case:ident: $headline:expr, $stacks:expr;)*) => {$(
        #[test]
        fn $case() {
            check(stringify!($case), $headline, &$stacks);
        }
    )*};
}

const OVERRUN: &str = "found an overrun: block @ of 10 bytes was written at offset 10";
const LATE_WRITE: &str = "found a write after free: block @ of 10 bytes was written at offset 4";
const DOUBLE_FREE: &str = "refused @: double free: the block is already free";

cases! {
    overrun: OVERRUN, ["allocated"];
    large_overrun: "found an overrun: block @ of 33554432 bytes was written at offset 33554463", ["allocated"];
    underrun: "found an underrun: block @ of 10 bytes was written at offset -1", ["allocated"];
    overrun_on_demand: "found an overrun: block @ of 10 bytes was written at offset 12", ["allocated"];
    overrun_on_realloc: OVERRUN, ["allocated"];
    overrun_at_destroy: OVERRUN, ["allocated"];
    overrun_out_of_scope: OVERRUN, ["allocated"];
    late_write_from_another_thread: LATE_WRITE, ["allocated", "freed"];
    late_write_on_demand: LATE_WRITE, ["allocated", "freed"];
    late_write_on_free: LATE_WRITE, ["allocated", "freed"];
    late_write_at_destroy: LATE_WRITE, ["allocated", "freed"];
    late_write_in_a_game: "found a write after free: block @ of 10 bytes was written", ["allocated", "freed"];
    write_after_realloc: LATE_WRITE, ["allocated"];
    double_free: DOUBLE_FREE, ["allocated", "freed", "refused"];
    double_free_after_trim: DOUBLE_FREE, ["allocated", "freed"];
    interior_pointer: "refused @: interior pointer: it is not the start of its block", ["allocated", "refused"];
    out_of_scope: "went out of scope with 1 live block(s), 10 bytes: it stays usable", ["allocated"];
    foreign_pointer: "refused @: foreign pointer: it is no live block of this allocator", ["refused"];
}

#[test]
fn the_default_heap_is_checked_at_exit_after_static_destructors() {
    for (toolchain, link) in toolchains().flat_map(|it| it.links().map(move |link| (it, link))) {
        let outcome = run(&compile(toolchain, "faults.cpp").link(link).program(), &["at_exit"], true);
        let headlines: Vec<_> =
            outcome.stderr.lines().filter_map(|line| line.strip_prefix("vtheap: ")).collect();
        let [overrun, leak] = headlines[..] else { panic!("{outcome}") };
        assert!(overrun.starts_with("heap \"default\" found an overrun"), "{outcome}");
        assert_eq!(leak, "heap \"default\" has 2 live block(s), 1010 bytes, at exit");
        let site = sites(&outcome.stderr, "allocated in:")[1];
        if toolchain.is_windows() {
            assert!(site.starts_with("faults.exe+0x"), "{outcome}");
        } else {
            assert_in(toolchain, site, "make_mesh");
        }
    }
}

#[test]
fn a_cpp_heap_is_checked_with_stacks_or_without() {
    for (toolchain, setting) in toolchains().flat_map(|toolchain| [(toolchain, "1"), (toolchain, "guards")]) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("live.folded");
        let outcome =
            faults(toolchain).command().arg("heap_object").arg(&path).env("VTHEAP_DEBUG", setting).succeed();
        let (headline, stack) = outcome.stderr.split_once('\n').unwrap();
        assert!(headline.ends_with(&OVERRUN.replace('@', &outcome.stdout)), "{outcome}");
        let folded = std::fs::read_to_string(path).unwrap();
        assert!(folded.ends_with(" 10\n"), "{folded}");
        assert_eq!(
            [stack.is_empty(), folded.starts_with("[unknown]")],
            [setting == "guards"; 2],
            "{outcome}"
        );
    }
}
