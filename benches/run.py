#!/usr/bin/env python3
"""Measures vtheap, and prints Markdown tables. README.md describes each measurement."""

import argparse
import ctypes
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import build
import programs
import routes
import tables
from build import CACHE, HERE, ROOT, YARDSTICK, Contender

Job = Callable[[], object]  # what is left of a measurement once everything is built
INCLUDE = f"-I{ROOT / 'include'}"
ALL_PEERS = "tcmalloc,snmalloc,mi_heap"
WINE_WORKLOADS = "temporaries,frames,churn_small_set,medium_blocks,aligned,grow_strings,containers,handoff"
PR_SET_THP_DISABLE = 41
NO_FLOOR = 77  # the floor's exit status on a workload with threads
UNSEEN_SETS = {"tuning": "tuning.cpp", "held-out": "held_out.cpp"}
# What each case of worst_cases.cpp prints, and the most that it may be.
WORST_CASES = {
    "idle_threads_in_region": ("time beside 32 idle threads, over the time alone", 2),
    "ten_thousand_threads": ("a thread's time among 10,000, over the time alone", 2),
    "running_at_capacity": ("time in a full heap, over the time in a half-full one", 10),
    "unrelated_destroy": ("a frame's time with a temporary heap, over the time without", 2),
    "many_growing": ("time to grow 128 buffers in turn, over glibc's", 1.5),
    "purge_pause": ("ms in the longest 16-byte call after freeing 3 GiB", 2),
}


@dataclass
class Options:
    only: str | None
    peers: str | None
    rounds: int | None
    quick: bool
    release: Path | None
    library: Path | None
    beside: list[tuple[str, Path]]
    floor: bool | None
    unseen_set: str

    def libraries(self) -> Path:
        if self.library and not self.release:
            sys.exit("this measurement links vtheap: name its folder with --release, in place of --library")
        return self.release.resolve() if self.release else build.release()

    def builds(self) -> dict[str, Contender]:
        """vtheap, and then the other builds of it."""
        named = [("vtheap", self.library or self.libraries() / "libvtheap.so"), *self.beside]
        return {name: Contender(library, {}) for name, library in named}

    def repeats(self, default: int) -> int:
        return self.rounds or (1 if self.quick else default)

    def chosen(self, default: Sequence[str]) -> list[str]:
        return self.only.split(",") if self.only else list(default)

    def chosen_peers(self, default: str = "") -> dict[str, Contender]:
        names = self.peers if self.peers is not None else "" if self.quick else default
        others = [name for name in names.split(",") if name not in ("", "mimalloc")]
        return {name: build.peer(name) for name in [*others, "mimalloc"]}


def through(driver: Sequence[str | Path], contenders: dict[str, Contender]) -> tables.Run:
    def run(workload: str, name: str) -> tables.Figures:
        library, environment = contenders[name]
        command = [*driver, library, workload]
        done = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, check=False
        )
        if done.returncode:
            sys.exit(f"{name} failed {workload} (status {done.returncode}): {done.stderr.strip()}")
        return [float(figure) for figure in done.stdout.split()]

    return run


def record_floor(driver: Path, floor: Contender, library: Path, workload: str) -> bool:
    """Logs the library's addresses for the floor to repeat, unless the workload has threads."""
    environment = os.environ | floor.environment | {"FLOOR_RECORD": str(library)}
    command: list[str | Path] = [driver, floor.library, workload]
    done = subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=False)
    if done.returncode not in (0, NO_FLOOR):
        sys.exit(f"the floor of {workload} could not be recorded (status {done.returncode})")
    return done.returncode == 0


def comparison(options: Options, source: Path, default_peers: str, rounds: int, full: bool = False) -> Job:
    """A `full` one has a floor by default, and measures its losses again."""
    driver, peers, builds = build.driver(source), options.chosen_peers(default_peers), options.builds()
    workloads = options.chosen(subprocess.check_output([driver], text=True).split())
    for workload in workloads:
        if workload.startswith("trace_"):
            programs.record(workload.removeprefix("trace_"))
    contenders, recorder = peers | builds, None
    if full if options.floor is None else options.floor:
        floor = contenders[tables.FLOOR] = build.floor()
        recorder = partial(record_floor, driver, floor, builds["vtheap"].library)
    return partial(
        tables.compare,
        through([driver], contenders),
        workloads,
        list(peers),
        options.repeats(rounds),
        "ns/op",
        builds=list(builds)[1:],
        recheck=full and not options.quick,
        record_floor=recorder,
    )


def titled(jobs: dict[str, Job]) -> Job:
    def job() -> None:
        for title, part in jobs.items():
            print(f"{title}:\n", flush=True)
            part()
            print()

    return job


def yardstick(options: Options) -> Job:
    return comparison(options, YARDSTICK / "workloads.cpp", ALL_PEERS, 5, full=True)


def traces(options: Options) -> Job:
    return comparison(options, HERE / "workloads/traces.cpp", ALL_PEERS, 3)


def unseen(options: Options) -> Job:
    jobs = {
        f"The {name} set": comparison(options, HERE / "workloads" / source, ALL_PEERS, 3)
        for name, source in UNSEEN_SETS.items()
        if options.unseen_set in (name, "both")
    }
    return titled(jobs)


def small_pages(options: Options) -> Job:
    job = comparison(options, YARDSTICK / "workloads.cpp", "", 3)

    def disable_huge_pages(disable: bool) -> None:
        """Child processes inherit the setting."""
        if ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, [disable, 0, 0, 0])):
            sys.exit("this system cannot turn transparent huge pages off for a process")

    def without_huge_pages() -> None:
        disable_huge_pages(True)
        job()
        disable_huge_pages(False)

    return without_huge_pages


def wine(options: Options) -> Job:
    launcher = build.need("win-run", "set the Windows rig up, as tests-c/windows/README.md describes")
    mingw = ["x86_64-w64-mingw32-g++-posix", *build.CXX[1:], "-static"]
    driver = build.driver(YARDSTICK / "workloads.cpp", name="driver.exe", compiler=mingw)
    peer = build.build("crt.dll", [build.WRAPPER], ["-shared", "-lucrtbase"], mingw)
    ours = build.release("x86_64-pc-windows-msvc") / "vtheap.dll"
    run = through([launcher, driver], {"_aligned_malloc": Contender(peer, {}), "vtheap": Contender(ours, {})})
    workloads = options.chosen(WINE_WORKLOADS.split(","))
    return partial(tables.compare, run, workloads, ["_aligned_malloc"], options.repeats(3), "Wine ns/op")


def whole_programs(options: Options) -> Job:
    gnu_time = build.need("time", "apt-get install time")
    preloads = {
        "glibc": "",
        "mimalloc": build.mimalloc("mimalloc.so", [], "-DMI_MALLOC_OVERRIDE -fno-builtin-malloc", build.CC),
        "vtheap": routes.preload(),
    }
    commands = {name: programs.command(name) for name in options.chosen(programs.NAMES)}

    def run(program: str, name: str) -> tables.Figures:
        command = [gnu_time, "-f%M", "env", f"LD_PRELOAD={preloads[name]}", *commands[program]]
        start = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
        # Anything else on standard error, such as a library that failed to load, is no number.
        return [1000 * (time.perf_counter() - start), float(done.stderr)]

    return partial(tables.compare, run, list(commands), ["glibc", "mimalloc"], options.repeats(3), "ms")


def figures(options: Options, source: str, workloads: list[str], columns: list[str], rounds: int) -> Job:
    """For workloads that print figures of their own: a row for each contender."""
    contenders = options.chosen_peers() | options.builds()
    run = tables.warmed(through([build.driver(HERE / "workloads" / source)], contenders))

    def job() -> None:
        tables.print_header("workload", "heap", *columns, "peak MiB")
        for workload in options.chosen(workloads):
            row = tables.sample(run, workload, list(contenders), options.repeats(rounds))
            for name, (*times, kib) in row.items():
                tables.print_row(workload, name, *(f"{figure:.1f}" for figure in [*times, kib / 1024]))

    return job


def pauses(options: Options) -> Job:
    columns = ["median call, ns", "99.99%, µs", "slowest call, µs", "median frame, µs", "slowest frame, µs"]
    return figures(options, "pauses.cpp", ["game"], columns, 5)


def scale(options: Options) -> Job:
    workloads = ["live_1m", "live_10m" if options.quick else "live_100m"]
    return figures(options, "scale.cpp", workloads, ["allocate, ns", "replace, ns", "free, ns"], 1)


def worst_cases(options: Options) -> Job:
    builds = options.builds()
    run = through([build.driver(HERE / "workloads/worst_cases.cpp", INCLUDE)], builds)

    def job() -> None:
        tables.print_header("case", "figure", *builds, "limit")
        for case in options.chosen(list(WORST_CASES)):
            row = tables.sample(run, case, list(builds), options.repeats(1))
            meaning, limit = WORST_CASES[case]
            tables.print_row(case, meaning, *(f"{figure:.2f}" for (figure,) in row.values()), str(limit))

    return job


def probe(options: Options, name: str, static: bool = False) -> Job:
    """A program that links vtheap, and times pairs of things in one process."""
    folder = options.libraries()
    sources = [HERE / f"probes/{name}.cpp", build.WRAPPER, *([folder / "libvtheap.a"] if static else [])]
    # Without the first flag, GCC guesses a virtual call's target and inlines it.
    flags = ["-fno-devirtualize-speculatively", INCLUDE]
    flags += [] if static else [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lvtheap"]
    return run_probe(options, build.build(name, sources, flags))


def run_probe(options: Options, program: Path) -> Job:
    return partial(subprocess.run, [program, str(options.repeats(9)), options.only or ""], check=True)


def interfaces(options: Options) -> Job:
    folder, program = build.release(for_rust=True), CACHE / "global_alloc"
    flags = ["--edition=2024", "-O", "-Clto", "-Cpanic=abort", f"-L{folder / 'deps'}", "-o", str(program)]
    crate = f"--extern=vtheap={folder / 'libvtheap.rlib'}"
    subprocess.run(["rustc", HERE / "probes/global_alloc.rs", crate, *flags], check=True)
    jobs = {
        "Shared library": probe(options, "interfaces"),
        "Static library": probe(options, "interfaces", static=True),
        "Rust": run_probe(options, program),
    }
    return titled(jobs)


def moved_plugins(options: Options) -> Job:
    return titled(routes.jobs(options.libraries(), [str(options.repeats(9)), options.only or ""]))


MEASUREMENTS: dict[str, Callable[[Options], Job]] = {
    "yardstick": yardstick,
    "traces": traces,
    "unseen": unseen,
    "programs": whole_programs,
    "small-pages": small_pages,
    "pauses": pauses,
    "worst-cases": worst_cases,
    "scale": scale,
    "interfaces": interfaces,
    "routes": moved_plugins,
    "layers": partial(probe, name="layers"),
    "operations": partial(probe, name="operations"),
    "inspection": partial(probe, name="inspection"),
    "wine": wine,
}


def library_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).resolve()


def named_library(text: str) -> tuple[str, Path]:
    name, separator, path = text.partition("=")
    if not separator or name in ("", "vtheap", "best", tables.FLOOR, *build.PEERS):
        raise argparse.ArgumentTypeError("give NAME=PATH, with a name that no other column has")
    return name, library_file(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", nargs="?", default="yardstick", choices=[*MEASUREMENTS, "all"])
    parser.add_argument("--only", help="rows to run, separated by commas")
    parser.add_argument("--peers", help=f"to run beside mimalloc, from {','.join(build.PEERS)}")
    parser.add_argument("--rounds", type=int, help="runs of each contender; the median is shown")
    parser.add_argument("--quick", action="store_true", help="one round, beside mimalloc alone")
    parser.add_argument("--release", type=Path, help="a folder with the libraries already built")
    parser.add_argument("--library", type=library_file, help="a libvtheap.so that is already built")
    parser.add_argument(
        "--beside",
        type=named_library,
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="another libvtheap.so, to get a column of its own; may be repeated",
    )
    parser.add_argument(
        "--floor",
        action=argparse.BooleanOptionalAction,
        help="add an allocator that does no work, and report own time; the yardstick's default",
    )
    parser.add_argument(
        "--set", dest="unseen_set", default="tuning", choices=[*UNSEEN_SETS, "both"], help="for `unseen`"
    )
    parser.add_argument("--build-only", action="store_true", help="compile and record, but time nothing")
    given = parser.parse_args()
    options = Options(**{field.name: getattr(given, field.name) for field in fields(Options)})

    CACHE.mkdir(parents=True, exist_ok=True)
    os.environ.update(programs.ENVIRONMENT)
    names = list(MEASUREMENTS) if given.measurement == "all" else [given.measurement]
    jobs = {name: MEASUREMENTS[name](options) for name in names}
    for name, job in () if given.build_only else jobs.items():
        print(f"\n## {name}\n", flush=True)
        job()


if __name__ == "__main__":
    main()
