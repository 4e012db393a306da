//! Runs each scenario of tests-c/hosts/ in a process of its own.

mod native;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Trial};
use native::{Binary, Link, Run, Toolchain};

const PARTS: &str =
    "loading late threads fork answers stray memory reach footprint huge_pages exhaustion failures arguments";

const LINUX: &[Toolchain] = &[Toolchain::Default];
const WINDOWS: &[Toolchain] = &[Toolchain::Msvc];
const BOTH: &[Toolchain] = &[Toolchain::Default, Toolchain::Msvc];

/// These run only with `--ignored`, since they need 9 GiB of memory.
const HUGE: [&str; 1] = ["eight_gibibytes_in_a_hundred_million_blocks"];

/// The plugin files that a scenario is given.
#[derive(Clone, Copy)]
enum Plugins {
    None,
    /// Each with its own copy of the static library.
    Copies(usize),
    /// One with the static library, and in a second run one with the shared.
    EitherLink,
}

fn host(toolchain: Toolchain) -> Binary {
    let host = toolchain.compile("tests-c/hosts/host.cpp").link(Link::Static);
    let host = PARTS.split(' ').fold(host, |host, part| host.source(format!("tests-c/hosts/{part}.cpp")));
    if toolchain.is_windows() {
        return host.program();
    }
    // Plugins find `host_event` and the failing system calls, but not the host's copy of the library.
    host.link_flag("-rdynamic").link_flag("-Wl,--exclude-libs,ALL").program()
}

/// Runs a scenario in each of its shapes, and returns what it printed.
fn run(scenario: &str, toolchain: Toolchain, link: Link, copies: usize) -> String {
    let plugin = toolchain.compile("tests-c/hosts/plugin.cpp").link(link).link_flag("-s").plugin().path;
    let dir = tempfile::tempdir().unwrap();
    let copy = |index| {
        let path = dir.path().join(format!("plugin{index}")).with_extension(plugin.extension().unwrap());
        fs::copy(&plugin, &path).unwrap();
        path
    };
    let plugins: Vec<PathBuf> = (0..copies).map(copy).collect();
    let (host, mut printed) = (host(toolchain), String::new());
    for shape in 0.. {
        let mut command = host.command();
        // glibc would reserve 64 MiB for a new thread's `malloc` now and then, and blur the measurements.
        command.arg(scenario).args(&plugins).env("MALLOC_ARENA_MAX", "1").env("SHAPE", shape.to_string());
        let outcome = command.finish_within(Duration::from_secs(240)).success();
        assert!(outcome.stdout.ends_with("finished\n"), "{outcome}");
        printed += &outcome.stdout;
        if !outcome.stdout.contains("another follows") {
            break;
        }
    }
    printed
}

fn check(scenario: &str, systems: &[Toolchain], plugins: Plugins, show_output: bool) -> Completion {
    let mut completion = Completion::ignored_with(format!("skipped: it needs a toolchain in {systems:?}"));
    for toolchain in native::toolchains().filter(|toolchain| systems.contains(toolchain)) {
        let printed = match plugins {
            Plugins::None => run(scenario, toolchain, Link::Static, 0),
            Plugins::Copies(copies) => run(scenario, toolchain, Link::Static, copies),
            Plugins::EitherLink => toolchain.links().map(|link| run(scenario, toolchain, link, 1)).collect(),
        };
        if show_output {
            print!("---- {scenario}, {toolchain:?}\n{printed}");
        }
        completion = Completion::Completed;
    }
    completion
}

fn main() -> ExitCode {
    let arguments = Arguments::from_args();
    let show_output = arguments.show_output || arguments.nocapture;
    let trials = SCENARIOS.iter().map(|&(name, systems, plugins)| {
        Trial::ignorable_test(name, move || Ok(check(name, systems, plugins, show_output)))
            .with_ignored_flag(HUGE.contains(&name))
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

macro_rules! scenarios {
    ($($name:ident: $systems:expr, $plugins:expr;)*) => {
        const SCENARIOS: &[(&str, &[Toolchain], Plugins)] = {
            use Plugins::*;
            &[$((stringify!($name), $systems, $plugins)),*]
        };
    };
}

scenarios! {
    threads_older_than_the_library: BOTH, EitherLink;
    a_hundred_copies_refuse_each_others_blocks: BOTH, Copies(100);
    threads_exit_after_unloading: BOTH, EitherLink;
    threads_exit_during_unloading: BOTH, EitherLink;
    a_thousand_reloads_are_flat: BOTH, EitherLink;
    reloads_with_every_kind_of_allocator_are_flat: BOTH, Copies(1);
    heaps_come_and_go_inside_the_loader: BOTH, EitherLink;
    delete_works_after_closing: BOTH, EitherLink;
    deinit_works_after_closing: BOTH, EitherLink;
    the_default_heap_outlasts_closing: BOTH, Copies(1);
    a_static_heap_in_a_closed_plugin_ends_at_exit: BOTH, Copies(1);

    static_destructors_after_main: BOTH, None;
    a_plugins_last_code_at_exit: BOTH, EitherLink;
    exit_while_threads_allocate: BOTH, Copies(24);
    exit_while_threads_look_up_addresses: BOTH, Copies(1);
    thread_exit_destructors_after_ours: BOTH, EitherLink;

    two_thousand_threads_at_once: BOTH, None;
    ten_thousand_short_threads_are_flat: BOTH, None;
    destroy_while_threads_sleep_or_exit: BOTH, None;
    owners_are_looked_up_while_heaps_come_and_go: BOTH, None;
    fibers_move_between_threads_and_are_deleted: WINDOWS, None;
    calls_are_no_cancellation_points: LINUX, None;
    no_thread_local_key_is_left: LINUX, None;

    fork_while_threads_allocate: LINUX, EitherLink;
    fork_with_handlers_that_allocate: LINUX, None;
    fork_with_a_capped_heap_inside_another: LINUX, None;
    fork_with_arenas_adapters_and_wrappers: LINUX, None;
    fork_while_tables_call_other_allocators: LINUX, None;
    fork_while_the_first_heap_is_made: LINUX, Copies(1);
    fork_while_another_thread_holds_the_callers_mutex: LINUX, None;

    a_block_that_moves_back_to_a_freed_address_is_not_refused: BOTH, None;
    a_live_block_may_hold_any_bytes: BOTH, None;
    a_freed_aligned_block_can_be_had_again: BOTH, None;
    the_largest_request_succeeds_while_threads_sleep: BOTH, None;

    a_write_after_free_is_reported: BOTH, None;
    a_write_after_free_leaves_the_heap_sound: BOTH, None;
    writes_after_free_lose_little_memory: BOTH, None;
    a_block_that_has_just_grown_stays_for_one_more_byte: BOTH, None;
    a_game_can_read_4_kib_past_each_block: BOTH, None;

    trim_while_the_allocating_thread_sleeps: BOTH, None;
    trim_while_the_freeing_threads_sleep: BOTH, None;
    trim_while_many_threads_that_freed_small_blocks_sleep: BOTH, None;
    trim_while_threads_that_freed_their_own_blocks_sleep: BOTH, None;
    light_use_after_freeing_in_random_order: BOTH, None;
    light_use_while_the_freeing_threads_sleep: BOTH, None;
    readable_memory_is_given_back_too: BOTH, None;
    a_regions_memory_is_given_back_too: BOTH, None;
    ten_thousand_heaps_cost_64_kib_each: BOTH, None;
    eight_gibibytes_in_a_hundred_million_blocks: BOTH, None;

    ended_threads_leave_their_free_memory_to_new_ones: BOTH, None;
    trim_reaches_the_caches_of_sleeping_threads: BOTH, None;
    light_use_reaches_the_caches_of_sleeping_threads: BOTH, None;
    threads_that_take_turns_share_their_memory: BOTH, None;
    an_empty_region_is_within_reach_while_threads_sleep: BOTH, None;

    an_idle_process_keeps_little_of_what_it_freed: BOTH, None;
    zeroed_blocks_stay_untouched: BOTH, None;
    sparse_blocks_cost_only_their_used_pages: BOTH, None;
    a_few_filled_blocks_do_not_make_the_rest_resident: BOTH, None;
    moving_a_sparse_block_leaves_it_sparse: LINUX, None;
    wide_alignments_cost_no_memory: BOTH, None;
    a_growing_block_peaks_near_its_size: BOTH, None;
    a_hundred_lightly_used_copies_stay_under_64_mib: BOTH, Copies(100);
    one_small_block_locks_little_memory: LINUX, None;
    purged_pages_ask_for_no_huge_pages: LINUX, None;
    a_heap_can_refuse_huge_pages: BOTH, None;

    each_size_fills_the_address_space: LINUX, None;
    one_size_after_another_fills_the_address_space: LINUX, None;
    no_address_space_at_all: LINUX, None;
    freed_address_space_serves_new_heaps_and_the_host: LINUX, None;
    ever_larger_blocks_share_their_address_space: LINUX, None;
    each_system_call_fails_once: BOTH, Copies(1);
    each_system_call_starts_a_run_of_failures: BOTH, Copies(1);

    bad_arguments_get_a_status: BOTH, None;
    heap_options_of_version_0_1_still_work: BOTH, None;
}
