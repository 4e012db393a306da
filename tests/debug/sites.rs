//! Where reports and flame graphs say that memory was allocated.

use std::process::Command;

use crate::native::{self, Link, Run, Toolchain, linux_toolchains, toolchains};
use crate::{assert_in, compile, faults, has_lines, marked, run, sites};

const ALLOCATED: &str = "allocated in:";

#[test]
fn leaks_are_grouped_by_call_site() {
    for toolchain in toolchains() {
        let outcome = run(&faults(toolchain), &["leaks"], true);
        let lines = |start| outcome.stderr.lines().filter_map(move |line| line.strip_prefix(start));
        assert!(
            lines("vtheap: ").eq(["heap \"scene\" was destroyed with a leak: 52 live block(s), 1520 bytes"]),
            "{outcome}"
        );
        let (amounts, places): (Vec<_>, Vec<_>) =
            lines("  leaked ").filter_map(|line| line.split_once(" from ")).unzip();
        assert_eq!(amounts, ["1000 bytes in 1 block(s)", "520 bytes in 51 block(s)"], "{outcome}");
        assert_in(toolchain, places[0], "make_mesh");
        assert_in(toolchain, places[1], "make_name");
        assert!(
            outcome.stderr.contains(&format!("1 like block {} of 1000 bytes", outcome.stdout)),
            "{outcome}"
        );
        if has_lines(toolchain) {
            assert!(outcome.stderr.contains("50 like block"), "{outcome}");
            assert!(outcome.stderr.contains(&marked("faults.cpp", "another_caller")[0]), "{outcome}");
        }
    }
}

#[track_caller]
fn assert_lines(frames: &[&str], expected: &[String]) {
    let same = frames.len() == expected.len()
        && frames.iter().zip(expected).all(|(frame, line)| frame.ends_with(line));
    assert!(same, "{frames:#?} are not at {expected:#?}");
}

#[test]
fn the_site_is_the_users_call_through_every_face() {
    for toolchain in toolchains().filter(|&toolchain| has_lines(toolchain)) {
        for link in toolchain.links() {
            // For a call that was inlined, Wine's dbghelp gives an earlier line.
            let inlining = if toolchain.is_windows() { "-fno-inline" } else { "-finline-functions" };
            let program = compile(toolchain, "faults.cpp").link(link).flag(inlining).program();
            for (case, mark) in [("every_face", "face"), ("container", "container")] {
                assert_lines(
                    &sites(&run(&program, &[case], false).stderr, ALLOCATED),
                    &marked("faults.cpp", mark),
                );
            }
        }
    }
}

#[test]
fn an_inlined_function_is_named_itself() {
    for toolchain in toolchains().filter(|&toolchain| has_lines(toolchain)) {
        let report = run(&faults(toolchain), &["overrun"], false).stderr;
        assert!(report.lines().nth(3).unwrap().trim().starts_with("free_damaged"), "{report}");
    }
}

#[test]
fn a_stripped_program_gets_the_offsets_of_its_own_calls() {
    for toolchain in toolchains().filter(|_| native::require("addr2line", "reports from a stripped program"))
    {
        // The MSVC build's lines are in its PDB, which `addr2line` cannot read.
        if toolchain == Toolchain::Msvc {
            let program = toolchain
                .compile("tests-c/debug/faults.cpp")
                .link(Link::Static)
                .link_flag("-Wl,/debug:none")
                .program();
            let report = run(&program, &["every_face"], false).stderr;
            let offsets: Vec<_> = sites(&report, ALLOCATED).into_iter().map(offset_of).collect();
            let spread = offsets.iter().max().unwrap() - offsets.iter().min().unwrap();
            assert!(offsets.len() == 10 && spread < 1024, "these are not in one function: {report}");
            continue;
        }
        let (program, dir) = (faults(toolchain), tempfile::tempdir().unwrap());
        let (report, base) = if toolchain.is_windows() {
            let stripped = compile(toolchain, "faults.cpp").link_flag("-s").program();
            (run(&stripped, &["every_face"], false).stderr, 0x1_4000_0000)
        } else {
            let stripped = dir.path().join("faults.exe");
            Command::new("strip").arg(&program.path).arg("-o").arg(&stripped).succeed();
            (toolchain.command(&stripped).arg("every_face").succeed().stderr, 0)
        };
        let addresses =
            sites(&report, ALLOCATED).into_iter().map(|frame| format!("{:x}", base + offset_of(frame)));
        let lines = Command::new("addr2line").arg("-e").arg(&program.path).args(addresses).succeed().stdout;
        let lines: Vec<_> = lines.lines().filter_map(|line| line.split(" (").next()).collect();
        assert_lines(&lines, &marked("faults.cpp", "face"));
    }
}

#[track_caller]
fn offset_of(frame: &str) -> u64 {
    let offset = frame.rsplit(" at ").next().and_then(|place| place.strip_prefix("faults.exe+0x"));
    u64::from_str_radix(offset.unwrap_or_else(|| panic!("{frame:?} is no offset in the program")), 16)
        .unwrap()
}

#[test]
fn without_addr2line_frames_are_offsets() {
    for toolchain in linux_toolchains() {
        let outcome = faults(toolchain).command().arg("overrun").env("PATH", "/nonexistent").succeed();
        assert!(sites(&outcome.stderr, ALLOCATED)[0].starts_with("faults.exe+0x"), "{outcome}");
    }
}

#[test]
fn live_memory_is_written_as_folded_stacks() {
    for toolchain in toolchains() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("live.folded");
        run(&faults(toolchain), &["folded", path.to_str().unwrap()], true);
        let text = std::fs::read_to_string(path).unwrap();
        let rows: Vec<(Vec<&str>, u64)> = text
            .lines()
            .map(|line| line.rsplit_once(' ').unwrap())
            .map(|(stack, bytes)| (stack.split(';').collect(), bytes.parse().unwrap()))
            .collect();
        assert_eq!(rows.iter().map(|(_, bytes)| bytes).sum::<u64>(), 1042, "{text}");
        if has_lines(toolchain) {
            let bytes_in = |leaf: &str| -> Vec<u64> {
                let inside =
                    |stack: &[&str]| stack.contains(&"main") && stack.last().unwrap().starts_with(leaf);
                rows.iter().filter(|(stack, _)| inside(stack)).map(|&(_, bytes)| bytes).collect()
            };
            assert_eq!(["game::make_name", "game::make_mesh"].map(bytes_in), [[42], [1000]], "{text}");
        }
    }
}

#[test]
fn the_example_writes_its_flame_graph() {
    for toolchain in linux_toolchains().take(1).filter(|&toolchain| has_lines(toolchain)) {
        let dir = tempfile::tempdir().unwrap();
        toolchain.compile("examples/flame/level.cpp").program().command().current_dir(&dir).succeed();
        let text = std::fs::read_to_string(dir.path().join("level.folded")).unwrap();
        assert!(text.lines().all(|line| line.contains(";main;")) && text.contains(";load_texture"), "{text}");
    }
}

#[test]
fn a_name_cannot_break_the_folded_format() {
    for toolchain in
        linux_toolchains().filter(|_| native::require("strip", "a stripped program's flame graph"))
    {
        let dir = tempfile::tempdir().unwrap();
        let (program, path) = (dir.path().join("#a;b 1\nc"), dir.path().join("live.folded"));
        Command::new("strip").arg(faults(toolchain).path).arg("-o").arg(&program).succeed();
        toolchain.command(&program).arg("folded").arg(&path).succeed();
        let text = std::fs::read_to_string(path).unwrap();
        assert!(
            !text.is_empty() && text.lines().all(|line| line.starts_with(r"\x23a\x3bb 1\x0ac+0x")),
            "{text}"
        );
    }
}

#[test]
fn a_plugin_is_named_after_it_has_unloaded_and_reports_leave_nothing_behind() {
    for toolchain in toolchains() {
        let host = compile(toolchain, "unload.cpp").program();
        let plugin = |link| compile(toolchain, "plugin.cpp").link(link).plugin().path.display().to_string();
        let outcome = run(&host, &[&plugin(Link::Shared)], true);
        let site = sites(&outcome.stderr, ALLOCATED)[0];
        let expected = if has_lines(toolchain) { &marked("plugin.cpp", "leak")[0] } else { "plugin.so+0x" };
        assert!(site.contains(expected), "{outcome}");

        if toolchain.links().any(|link| link == Link::Static) {
            let host = compile(toolchain, "reload.cpp").link(Link::None).program();
            let outcome = run(&host, &[&plugin(Link::Static)], true);
            assert_eq!(outcome.stderr.matches("destroyed with a leak").count(), 6, "{outcome}");
        }
    }
}

#[test]
fn libers_containers_and_the_users_helpers_are_looked_past() {
    // Wine names MinGW's methods without their classes.
    for toolchain in toolchains().filter(|&toolchain| toolchain != Toolchain::Mingw && has_lines(toolchain)) {
        let inlining = if toolchain.is_windows() { "-fno-inline" } else { "-finline-functions" };
        let program = compile(toolchain, "faults.cpp").link(Link::Shared).flag(inlining).program();
        let outcome =
            program.command().arg("helpers").env("VTHEAP_SKIP_FRAMES", "none,, engine::grow_s").succeed();
        assert_lines(&sites(&outcome.stderr, ALLOCATED), &marked("faults.cpp", "helper"));
    }
}

#[test]
fn frames_of_no_fixed_size_are_unwound() {
    for toolchain in toolchains().filter(|&toolchain| has_lines(toolchain)) {
        let report = run(&faults(toolchain), &["unusual_frames"], false).stderr;
        assert!(report.contains("5 like block"), "{report}");
        let callers: Vec<_> = report.lines().skip(4).take(3).collect();
        assert_lines(&callers, &marked("faults.cpp", "unusual"));
    }
}

#[test]
fn a_rebuilt_plugin_is_not_taken_for_the_old_one() {
    for toolchain in toolchains().filter(|&toolchain| has_lines(toolchain)) {
        let build = |name: &str, frame: usize| {
            let plugin = compile(toolchain, "version.cpp").flag(&format!("-DNAME={name}"));
            plugin.flag(&format!("-DFRAME={frame}")).plugin().path
        };
        let dir = tempfile::tempdir().unwrap();
        let paths = [
            dir.path().join("live.dll"),
            build("load_owls", 1000),
            build("load_cats", 200),
            build("load_dogs", 3000),
        ];
        let host = compile(toolchain, "versions.cpp").program();
        let report = run(&host, &paths.each_ref().map(|path| path.to_str().unwrap()), true).stderr;
        // The last report is of a block from the first build, whose file is gone.
        let names =
            sites(&report, ALLOCATED).into_iter().map(|site| site.split(['(', ' ', '+']).next().unwrap());
        assert!(names.eq(["load_cats", "load_dogs", "live.dll"]), "{report}");
        assert_eq!(report.matches(&marked("versions.cpp", "host")[0]).count(), 3, "{report}");
    }
}

#[test]
fn a_child_that_is_forked_beside_the_loader_records_stacks() {
    for toolchain in linux_toolchains().take(1).filter(|&toolchain| has_lines(toolchain)) {
        let report = run(&compile(toolchain, "forking.cpp").program(), &[], false).stderr;
        assert_lines(&sites(&report, ALLOCATED), &marked("forking.cpp", "child"));
    }
}
