"""Samples contenders in turn, and prints and reads back the Markdown tables."""

import re
from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean, median

FLOOR = "floor"  # the contender that only repeats vtheap's addresses
FAULT_HEAVY_KIB = 32 * 1024
SMALL_KIB = 4096  # added to both sides of a memory ratio, so that a few pages decide nothing

Figures = list[float]  # the last is the peak in KiB; a comparison has one other, a time
Row = dict[str, Figures]  # by contender
Run = Callable[[str, str], Figures]  # runs a workload once on a contender


def print_row(*cells: str) -> None:
    print(f"| {cells[0]:18} |" + "".join(f" {cell:>16} |" for cell in cells[1:]), flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row("-" * 18, *["-" * 15 + ":"] * (len(cells) - 1))


def sample(run: Run, workload: str, contenders: list[str], rounds: int) -> Row:
    """Runs the contenders in turn, round after round, so that drift hits them all alike. Gives medians."""
    samples: dict[str, list[Figures]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name in contenders:
            samples[name].append(run(workload, name))
    return {name: [median(column) for column in zip(*runs, strict=True)] for name, runs in samples.items()}


def warmed(run: Run) -> Run:
    """In a virtual machine, page faults cost less on pages that the last process just gave back.
    A run that faults a lot therefore counts only when it follows a run of its own."""

    def run_warm(workload: str, name: str) -> Figures:
        figures = run(workload, name)
        return run(workload, name) if figures[-1] > FAULT_HEAVY_KIB else figures

    return run_warm


def speed(row: Row, peers: Iterable[str]) -> float:
    return min(row[peer][0] for peer in peers) / row["vtheap"][0]


def memory(row: Row, peer: str) -> float:
    return (row["vtheap"][1] + SMALL_KIB) / (row[peer][1] + SMALL_KIB)


def own_time(row: Row, peer: str) -> float | None:
    """The peer's time above the floor over vtheap's, if both have a tenth of their time to save."""
    if FLOOR not in row:
        return None
    floor, theirs, ours = (row[name][0] for name in (FLOOR, peer, "vtheap"))
    return (theirs - floor) / (ours - floor) if floor < 0.9 * min(theirs, ours) else None


def summarise(rows: list[Row], peers: list[str], builds: Sequence[str]) -> dict[str, float]:
    reference = peers[-1]
    means = {
        **{f"speed/{name}": [speed(row, [name]) for row in rows] for name in [*builds, *peers]},
        "speed/best": [speed(row, peers) for row in rows],
        "speed/worst-row": [min(speed(row, peers) for row in rows)],
        f"memory/{reference}": [memory(row, reference) for row in rows],
        "memory/worst-row": [max(memory(row, reference) for row in rows)],
        f"floor/{reference}": [row[reference][0] / row[FLOOR][0] for row in rows if FLOOR in row],
        f"own-time/{reference}": [ratio for row in rows if (ratio := own_time(row, reference))],
    }
    return {name: geometric_mean(ratios) for name, ratios in means.items() if ratios}


def compare(
    run: Run,
    workloads: list[str],
    peers: list[str],
    rounds: int,
    unit: str,
    *,
    builds: Sequence[str] = (),
    recheck: bool = False,
    record_floor: Callable[[str], bool] | None = None,
) -> None:
    """Prints vtheap beside the peers, of which the last is the reference for memory and own time.

    `builds` are other builds of vtheap, which are shown but never count as the best peer.
    `record_floor` prepares the floor for a workload, and says whether it has one.
    """
    contenders, reference, rows = [*peers, "vtheap", *builds], peers[-1], []
    floor_columns = [FLOOR, f"own-time/{reference}"] if record_floor else []
    print_header(f"{unit} (peak MiB)", *contenders, "speed/best", f"memory/{reference}", *floor_columns)
    for workload in workloads:
        entrants = [*contenders, FLOOR] if record_floor and record_floor(workload) else contenders
        row = sample(warmed(run), workload, entrants, rounds)
        if recheck and speed(row, peers) < 1 / 1.15:
            row = sample(warmed(run), workload, entrants, 3 * rounds)  # a loss may be noise
        rows.append(row)
        cells = [f"{row[name][0]:.2f} ({row[name][1] / 1024:.2f})" for name in contenders]
        figures: list[float | None] = [speed(row, peers), memory(row, reference)]
        if record_floor:
            figures += [row[FLOOR][0] if FLOOR in row else None, own_time(row, reference)]
        print_row(workload, *cells, *("" if figure is None else f"{figure:.2f}" for figure in figures))
    print("\n" + " ".join(f"{name}={ratio:.2f}" for name, ratio in summarise(rows, peers, builds).items()))


def read_comparison(text: str) -> dict[str, Row]:
    """The first table in `text` that `compare` printed, by workload: the peers, and then vtheap."""
    found = re.search(r"^\|[^|]*\(peak MiB\).*\n(\|.*\n?)+", text, re.MULTILINE)
    if not found:
        raise ValueError("it holds no table of times and peaks")
    header, _, *lines = ([cell.strip() for cell in line.split("|")[1:]] for line in found[0].splitlines())
    end = header.index("vtheap") + 1

    def figures(cell: str) -> Figures:
        time, mib = cell.removesuffix(")").split(" (")
        return [float(time), float(mib) * 1024]

    return {line[0]: dict(zip(header[1:end], map(figures, line[1:end]), strict=True)) for line in lines}
