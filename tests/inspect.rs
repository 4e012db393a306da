//! The profiler, its guard pages, the observer and the questions about memory, as C++ programs meet them.

mod native;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use native::{Binary, Link, Run, Toolchain};

const MIB: usize = 1 << 20;

static PROGRAMS: LazyLock<Vec<(Toolchain, Binary)>> = LazyLock::new(|| {
    let build = |toolchain: Toolchain| {
        let compile = toolchain.compile("tests-c/inspect/inspect.cpp").flag("-fno-optimize-sibling-calls");
        let has_pdb = toolchain == Toolchain::Msvc;
        (
            toolchain,
            if has_pdb { compile.flag("-gcodeview").link_flag("-Wl,/debug") } else { compile }.program(),
        )
    };
    native::toolchains().map(build).collect()
});

/// Calls `test` for each toolchain with a command for the case, which runs in an empty folder.
fn each(case: &str, test: impl Fn(&mut Command, &Path, Toolchain)) {
    for (toolchain, program) in PROGRAMS.iter() {
        if toolchain.is_windows() || native::require("addr2line", "names in profiles") {
            let folder = tempfile::tempdir().unwrap();
            test(program.command().arg(case).current_dir(&folder), folder.path(), *toolchain);
        }
    }
}

fn passes(case: &str) {
    each(case, |command, _, _| assert_eq!(command.arg("profile").succeed().stderr, ""));
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

/// The bytes of the stacks that have this text in them.
fn bytes_at(profile: &str, site: &str) -> usize {
    let rows = profile.lines().map(|line| line.rsplit_once(' ').unwrap());
    rows.filter(|(stack, _)| stack.contains(site)).map(|(_, bytes)| bytes.parse::<usize>().unwrap()).sum()
}

#[test]
fn leaks_of_100_mib_are_estimated_within_15_percent() {
    each("leaks_among_churn", |command, folder, _| {
        // The estimate is random, and misses by that much once in many thousand runs. Twice running is a fault.
        command.arg("profile");
        let mut profiles = (0..2).map(|_| (command.succeed(), read(folder.join("profile"))).1);
        let is_close = |profile: &str, site| bytes_at(profile, site).abs_diff(100 * MIB) <= 15 * MIB;
        let profile = profiles.find(|it| ["leak_small", "leak_mixed"].iter().all(|site| is_close(it, site)));
        let profile = profile.unwrap_or_else(|| panic!("{}", read(folder.join("profile"))));
        assert_eq!(bytes_at(&profile, "game::leak_large"), 100 * MIB, "{profile}");
        assert_eq!(bytes_at(&profile, "game::temporary") + bytes_at(&profile, "game::load_level"), 0);
        assert!(!profile.contains("vtheap::") && !profile.contains("vth_"), "{profile}");
    });
}

#[test]
fn a_profile_of_every_block_is_exact_and_so_is_a_debug_allocators() {
    each("every_block_sampled", |command, folder, _| {
        command.arg("profile");
        for debugged in ["0", "1"] {
            command.env("VTHEAP_DEBUG", debugged).succeed();
            let profile = read(folder.join("profile"));
            assert_eq!([bytes_at(&profile, "game::leak_small"), bytes_at(&profile, "")], [500 * 64; 2]);
        }
    });
}

#[test]
fn a_profile_starts_and_stops_beside_working_threads() {
    each("profile_comes_and_goes", |command, folder, _| {
        assert_eq!(command.arg("profile").succeed().stderr, "");
        assert_eq!(read(folder.join("profile")), "");
    });
}

#[test]
fn a_profiled_heap_can_still_be_filled() {
    passes("profiled_heap_fills");
}

#[test]
fn the_profiler_refuses_bad_arguments() {
    passes("profile_errors");
}

#[test]
fn the_environment_has_profiles_written_at_intervals_and_at_exit() {
    each("leaks_for_a_while", |command, folder, _| {
        command.arg("heap.0002").env("VTHEAP_PROFILE", "heap").env("VTHEAP_PROFILE_SECONDS", "1").succeed();
        let profiles = ["heap.0001", "heap.0002", "heap"].map(|name| read(folder.join(name)));
        let [first, second, last] = profiles.each_ref().map(|profile| bytes_at(profile, "game::leak_large"));
        assert!(0 < first && first < second && second == last, "{profiles:?}");
        // Its heap has been destroyed by the time of the last.
        assert_eq!(profiles.each_ref().map(|profile| bytes_at(profile, "game::load_level")), [4 * MIB; 3]);
    });
}

#[test]
fn a_profiles_name_can_hold_the_process_id() {
    each("leaks_for_a_while", |command, folder, _| {
        command.env("VTHEAP_PROFILE", "%p.folded").succeed();
        let file = folder.read_dir().unwrap().next().unwrap().unwrap().path();
        assert!(file.file_stem().unwrap().to_str().unwrap().parse::<u32>().is_ok(), "{file:?}");
        assert_eq!(bytes_at(&read(file), ""), 5 * MIB);
        let stderr = command.env("VTHEAP_PROFILE", "no/such/folder").succeed().stderr;
        assert!(stderr.contains("the profile could not be written to no/such/folder"), "{stderr}");
    });
}

#[test]
fn a_setting_that_is_ignored_is_named_once() {
    let (long, profile) = ("x".repeat(3000), ("VTHEAP_PROFILE", "heap"));
    let check = |case, name, value: &str, others: &[(&str, &str)], reason: Option<&str>| {
        each(case, |command, _, _| {
            let stderr = command.env(name, value).envs(others.iter().copied()).succeed().stderr;
            let expected = reason.map(|reason| format!("vtheap: {name} is ignored, because {reason}"));
            let complaints: Vec<_> = stderr.lines().filter(|line| line.contains("ignored")).collect();
            assert_eq!(complaints, expected.as_slice());
        });
    };
    for (name, value, others, reason) in [
        ("VTHEAP_DEBUG", "on", &[][..], Some("it is not 0, 1 or guards")),
        ("VTHEAP_DEBUG", "guards,stacks", &[], Some("it is not 0, 1 or guards")),
        ("VTHEAP_DEBUG", "", &[("VTHEAP_STATS", "0"), ("VTHEAP_TOOLS", "1")], None),
        ("VTHEAP_STATS", "off", &[], Some("it is neither 0 nor 1")),
        ("VTHEAP_TOOLS", "off", &[], Some("it is neither 0 nor 1")),
        ("VTHEAP_SKIP_FRAMES", &long, &[], Some("it is too long")),
        ("VTHEAP_PROFILE", &long, &[], Some("it is too long")),
        ("VTHEAP_PROFILE_BYTES", "1k", &[profile], Some("it is not a whole number")),
        ("VTHEAP_PROFILE_SECONDS", "1", &[], Some("VTHEAP_PROFILE names no file")),
        ("VTHEAP_PROFILE_GUARDS", "8", &[], Some("VTHEAP_PROFILE names no file")),
        ("VTHEAP_PROFILE_GUARDS", "8", &[profile, ("VTHEAP_DEBUG", "guards")], Some("VTHEAP_DEBUG is on")),
        ("VTHEAP_PROFILE_GUARDS", "8", &[profile], None),
    ] {
        check("leaks_for_a_while", name, value, others, reason);
    }
    let reason = "a heap in a region has no guard pages. Other heaps heed it";
    check("makes_a_heap_in_a_region", "VTHEAP_PROFILE_GUARDS", "8", &[profile], Some(reason));
}

#[test]
fn each_copy_of_the_library_has_profiles_of_its_own() {
    each("leaks_in_three_copies", |command, folder, toolchain| {
        // MinGW cannot link the static library.
        if toolchain != Toolchain::Mingw {
            let plugin = toolchain.compile("tests-c/inspect/plugin.c").link(Link::Static).plugin();
            command.arg(&plugin.path).env("VTHEAP_PROFILE", "heap");
            // A second run replaces the files of the first.
            for _ in 0..2 {
                command.succeed();
                let bytes =
                    ["heap", "heap.copy2", "heap.copy3"].map(|name| bytes_at(&read(folder.join(name)), ""));
                assert_eq!((bytes, folder.read_dir().unwrap().count()), ([MIB, 2 * MIB, 3 * MIB], 3));
            }
        }
    });
}

#[test]
fn a_profile_stays_in_the_folder_that_was_current_at_first() {
    each("leaks_in_another_folder", |command, folder, _| {
        let first = folder.join("100%pure");
        std::fs::create_dir(&first).unwrap();
        command.arg("..").current_dir(&first).env("VTHEAP_PROFILE", "heap").succeed();
        assert_eq!(bytes_at(&read(first.join("heap")), ""), MIB);
        command.env("VTHEAP_PROFILE", folder.join("absolute")).succeed();
        assert_eq!(bytes_at(&read(folder.join("absolute")), ""), MIB);
    });
}

#[test]
fn a_forked_child_has_profiles_of_its_own() {
    each("leaks_in_a_child", |command, folder, toolchain| {
        if !toolchain.is_windows() {
            let bytes_in = |name: &str| bytes_at(&read(folder.join(name)), "");
            let child = command.env("VTHEAP_PROFILE", "heap").succeed().stdout;
            assert_eq!([bytes_in("heap"), bytes_in(&format!("heap.pid{child}"))], [MIB, 3 * MIB]);
            let child = command.env("VTHEAP_PROFILE", "%p").succeed().stdout;
            assert_eq!(bytes_in(&child), 3 * MIB);
        }
    });
}

#[test]
fn a_profile_that_is_due_waits_until_the_loader_is_free() {
    each("leaks_while_the_loader_waits", |command, folder, toolchain| {
        if toolchain.is_windows() {
            command.env("VTHEAP_PROFILE", "heap").env("VTHEAP_PROFILE_SECONDS", "1").succeed();
            assert_eq!(bytes_at(&read(folder.join("heap.0001")), "game::leak_large"), 2 * MIB);
        }
    });
}

/// Runs a case that faults, and holds each stack of its report against the function that it should start in.
fn faults(case: &str, headline: [&str; 2], stacks: &[(&str, &str)]) {
    each(case, |command, _, toolchain| {
        let outcome = command.finish();
        assert_eq!(outcome.status.code(), Some(7), "{outcome}");
        assert!(headline.iter().all(|part| outcome.stderr.contains(part)), "{outcome}");
        for (heading, function) in stacks {
            let mut lines = outcome.stderr.lines().skip_while(|line| line.trim() != format!("{heading} in:"));
            assert!(lines.nth(1).is_some_and(|frame| frame.contains(function)), "{outcome}");
        }
        if !toolchain.is_windows() {
            let unhandled = command.arg("no handler").finish();
            assert!(
                unhandled.status.code().is_none() && unhandled.stderr.contains(headline[1]),
                "{unhandled}"
            );
        }
    });
}

#[test]
fn a_guard_page_stops_an_overrun() {
    let stacks = [("written", "game::poke"), ("allocated", "game::load_level")];
    faults("overrun", ["found an overrun", "of 144 bytes was written at offset 144"], &stacks);
}

#[test]
fn a_guard_page_stops_a_use_after_free() {
    let stacks = [("read", "game::peek"), ("allocated", "game::load_level"), ("freed", "game::unload_level")];
    faults("use_after_free", ["found a use after free", "of 20000 bytes was read at offset 8"], &stacks);
}

#[test]
fn a_readable_heaps_guard_pages_stop_only_writes() {
    faults(
        "read_of_readable_heap",
        ["use after free", "was written at offset 0"],
        &[("written", "game::poke")],
    );
}

#[test]
fn guard_pages_leave_a_correct_program_and_other_faults_alone() {
    each("guards_stay_quiet", |command, _, _| assert_eq!(command.succeed().stderr.lines().count(), 1));
    each("fault_of_the_hosts", |command, _, _| {
        let outcome = command.finish();
        assert!(outcome.status.code() == Some(7) && outcome.stderr.is_empty(), "{outcome}");
    });
}

#[test]
fn the_table_by_size_adds_up_to_the_counters() {
    passes("usage_adds_up");
}

#[test]
fn the_peak_has_its_stated_precision() {
    passes("peak_is_close");
}

#[test]
fn a_walk_finds_exactly_the_live_blocks() {
    passes("walk_finds_the_live_blocks");
    each("walk_finds_the_live_blocks", |command, _, _| _ = command.env("VTHEAP_DEBUG", "guards").succeed());
}

#[test]
fn the_live_allocators_are_listed_and_printed() {
    each("allocators_are_listed", |command, _, _| {
        let outcome = command.succeed();
        assert_eq!(outcome.stdout, outcome.stderr);
        let lines: Vec<_> =
            outcome.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()).collect();
        assert!(lines[1].join(" ").starts_with(r#"heap "audio\x0a": 64 live bytes in 1 block(s), peak 64,"#));
        assert_eq!(lines[3], ["64", "1", "64", "8192"]);
        command.env("VTHEAP_DEBUG", "guards").succeed();
    });
}

#[test]
fn the_environment_has_the_usage_printed_at_exit() {
    each("leaks_for_a_while", |command, _, _| {
        let stderr = command.env("VTHEAP_STATS", "1").succeed().stderr;
        assert!(
            stderr.contains("heap \"level\": 4194304 live bytes in 1 block(s), peak 4194304"),
            "{stderr}"
        );
        assert!(
            stderr.contains("heap \"default\": 1048576 live bytes in 1 block(s), peak 1048576"),
            "{stderr}"
        );
    });
}

#[test]
fn an_observer_sees_every_call_by_every_route() {
    passes("observer_sees_every_route");
}

#[test]
fn an_observer_comes_and_goes_beside_working_threads() {
    passes("observer_comes_and_goes");
}

#[test]
fn setting_an_observer_waits_only_for_the_old_one() {
    passes("observer_is_set_without_waiting_for_itself");
}

#[test]
fn a_redirected_modules_calls_are_observed_and_sampled() {
    each("redirected_calls_are_watched", |command, folder, _| {
        command.arg("profile").succeed();
        let profile = read(folder.join("profile"));
        assert_eq!([bytes_at(&profile, "game::plain_malloc"), bytes_at(&profile, "")], [48; 2], "{profile}");
    });
}

#[test]
fn a_preloaded_program_is_profiled_with_guard_pages() {
    if Toolchain::Default.is_chosen() && native::require("python3", "a profile of a preloaded program") {
        let folder = tempfile::tempdir().unwrap();
        let mut python = Command::new("python3");
        python.arg(native::in_checkout("tests-c/preload/threads.py")).env("PYTHONMALLOC", "malloc");
        let expected = python.current_dir(&folder).succeed().stdout;
        python.env("LD_PRELOAD", native::preload()).env("VTHEAP_PROFILE", "profile");
        let outcome = python.env("VTHEAP_PROFILE_BYTES", "8192").env("VTHEAP_PROFILE_GUARDS", "32").succeed();
        assert_eq!((outcome.stdout, outcome.stderr), (expected, String::new()));
        assert!(bytes_at(&read(folder.path().join("profile")), "") > 0);
    }
}

#[test]
fn the_examples_leak_is_what_is_left_at_exit() {
    for toolchain in
        native::linux_toolchains().take(1).filter(|_| native::require("addr2line", "the example"))
    {
        let (game, folder) =
            (toolchain.compile("examples/leak/game.cpp").flag("-O0").program(), tempfile::tempdir().unwrap());
        game.command().current_dir(&folder).env("VTHEAP_PROFILE", "profile").succeed();
        let profile = read(folder.path().join("profile"));
        assert!(
            bytes_at(&profile, "") > 0 && profile.lines().all(|line| line.contains(";spawn_enemy()")),
            "{profile}"
        );
    }
}
