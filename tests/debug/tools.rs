//! The sanitizers and Memcheck, with the ordinary build of the library, and a program without frame pointers.

use std::process::Command;

use crate::compile;
use crate::native::{Link, Outcome, Run, Toolchain, linux_toolchains, require};

const HEAPS: [&str; 2] = ["heap", "new"];
const POISONED: [&str; 4] = ["region", "arena", "buffer", "debug"];

/// `tool` is a sanitizer's name, or "memcheck".
fn command(toolchain: Toolchain, tool: &str, case: &str, source: &str) -> Command {
    // Each compiler links the library in one way. With `-fPIC`, GCC would inline no `operator new`.
    let link = if toolchain == Toolchain::Default { Link::Static } else { Link::Shared };
    let build = compile(toolchain, "tools.cpp").link(link).flag("-fPIE");
    let mut command = if tool == "memcheck" {
        let mut valgrind = toolchain.command("valgrind".as_ref());
        valgrind.args(["-q", "--error-exitcode=9", "--leak-check=full"]).arg(build.program().path);
        valgrind
    } else {
        build.flag(&format!("-fsanitize={tool}")).program().command()
    };
    command.args([case, source]);
    command
}

struct Watched(Toolchain, &'static str);

impl Watched {
    fn all(tool: &'static str) -> impl Iterator<Item = Self> {
        let is_installed = move |_: &_| tool != "memcheck" || require("valgrind", "the runs under Memcheck");
        // Memcheck is slow to start, and does not care which compiler made the program.
        let count = if tool == "memcheck" { 1 } else { usize::MAX };
        linux_toolchains().take(count).filter(is_installed).map(move |toolchain| Self(toolchain, tool))
    }

    fn run(&self, case: &str, source: &str) -> Outcome {
        command(self.0, self.1, case, source).finish()
    }

    #[track_caller]
    fn finds(&self, case: &str, source: &str, words: &[&str]) {
        let outcome = self.run(case, source);
        let missing: Vec<_> = words.iter().filter(|&word| !outcome.stderr.contains(word)).collect();
        assert!(!outcome.status.success() && missing.is_empty(), "no {missing:?} in {outcome}");
    }

    fn is_quiet(&self) {
        let sources = ["default", "heap"].into_iter().chain(POISONED);
        for (case, source) in sources.map(|source| ("correct", source)).chain([("answers", "heap")]) {
            let outcome = self.run(case, source).success();
            assert_eq!(outcome.stderr, "", "{outcome}");
        }
    }

    fn finds_bad_accesses(&self, [overrun, late_read, poisoned]: [&str; 3]) {
        for source in HEAPS {
            self.finds("overrun", source, &[overrun, "game::write_name", "game::make_name", "main"]);
            self.finds("late_read", source, &[late_read, "main", "game::drop_name", "game::make_name"]);
        }
        for source in POISONED {
            self.finds("overrun", source, &[poisoned, "game::write_name"]);
            self.finds("late_read", source, &[poisoned, "main"]);
        }
        self.finds("large_overrun", "region", &[poisoned, "game::write_name"]);
        self.finds("read_after_reset", "buffer", &[poisoned, "main"]);
    }

    fn finds_leaks(&self, words: &str) {
        HEAPS.into_iter().for_each(|source| self.finds("leak", source, &[words, "game::make_name"]));
    }
}

#[test]
fn address_sanitizer_finds_faults_and_nothing_else() {
    for tool in Watched::all("address") {
        tool.finds_bad_accesses(["heap-buffer-overflow", "heap-use-after-free", "use-after-poison"]);
        tool.finds_leaks("Direct leak of 1234 byte(s)");
        tool.is_quiet();
    }
}

#[test]
fn leak_sanitizer_finds_leaks_and_nothing_else() {
    for tool in Watched::all("leak") {
        tool.finds_leaks("Direct leak of 1234 byte(s)");
        tool.is_quiet();
    }
}

#[test]
fn thread_sanitizer_finds_races_and_nothing_else() {
    for tool in Watched::all("thread") {
        for source in HEAPS {
            tool.finds("race", source, &["data race", "heap block of size 40", "game::make_name"]);
            tool.finds("late_read", source, &["heap-use-after-free", "game::drop_name"]);
        }
        tool.is_quiet();
    }
}

#[test]
fn memcheck_finds_faults() {
    for tool in Watched::all("memcheck") {
        tool.finds_bad_accesses([
            "0 bytes after a block of size 32",
            "inside a block of size 40 free'd",
            "Invalid ",
        ]);
        tool.finds_leaks("1,234 bytes in 1 blocks are definitely lost");
    }
}

#[test]
fn memcheck_finds_nothing_else() {
    Watched::all("memcheck").for_each(|tool| tool.is_quiet());
}

#[test]
fn a_tool_can_be_hidden_or_joined_by_the_debug_allocator() {
    for Watched(toolchain, tool) in Watched::all("address") {
        let mut hidden = command(toolchain, tool, "is_a_real_heap", "heap");
        hidden.env("VTHEAP_TOOLS", "0").env("ASAN_OPTIONS", "detect_leaks=0").succeed();
        let outcome = command(toolchain, tool, "overrun", "heap").env("VTHEAP_DEBUG", "1").finish();
        assert!(outcome.stderr.contains("use-after-poison"), "{outcome}");
        command(toolchain, tool, "answers", "heap").env("VTHEAP_DEBUG", "1").succeed();
    }
}
