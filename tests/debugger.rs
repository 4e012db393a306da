//! What the files in debugger/ show of a heap, held against `vth_get_stats`.

mod native;

use native::{Run, Toolchain, in_checkout, require};

/// Runs a gdb command on `allocator` at each stop of tests-c/debugger/heaps.cpp, and checks each heap. Returns
/// what it printed for the arena that comes last.
fn check(script: &str, command: &str) -> Option<String> {
    if !Toolchain::Default.is_chosen() || !require("gdb", "the debuggers' views of a heap") {
        return None;
    }
    let program = Toolchain::Default.compile("tests-c/debugger/heaps.cpp").flag("-O0").program();
    let mut gdb = Toolchain::Default.command("gdb".as_ref());
    gdb.args(["-batch", "-nx", "-ex", "set charset UTF-8", "-x"]).arg(in_checkout(script));
    let commands = tempfile::NamedTempFile::new().unwrap();
    let at_each_stop = format!("silent\necho shown:\n{command} allocator\necho \\n\ncontinue");
    std::fs::write(&commands, format!("break inspect\ncommands\n{at_each_stop}\nend\nrun\n")).unwrap();
    gdb.arg("-x").arg(commands.path()).arg(&program.path);
    let outcome = gdb.env("VTHEAP_DEBUG", "0").env("LC_ALL", "C.UTF-8").succeed();

    let after = |label| outcome.stdout.lines().filter_map(move |line| Some(line.split_once(label)?.1.trim()));
    let (shown, expected): (Vec<_>, Vec<_>) = (after("shown:").collect(), after("expected:").collect());
    assert!(shown.len() == 7 && expected.len() == 6, "{outcome}");
    assert!(shown.iter().zip(expected).all(|(shown, expected)| shown.ends_with(expected)), "{outcome}");
    Some(shown[6].into())
}

#[test]
fn gdb_shows_a_heaps_name_and_counters() {
    let arena = check("debugger/vtheap_gdb.py", "output");
    assert!(arena.is_none_or(|arena| arena.starts_with("(vth_allocator *) 0x") && !arena.contains("heap")));
}

#[test]
fn the_natvis_rules_give_a_heaps_name_and_counters() {
    let arena = check("tests-c/debugger/natvis.py", "natvis");
    assert!(arena.is_none_or(|arena| arena == "an arena, adapter or wrapper"));
}
