"""Real single-threaded programs: their calls are recorded for replay, and they are timed whole."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

from build import CACHE, CC, HERE, YARDSTICK, build, need

JOBS = HERE / "jobs"
NAMES = ["python", "cc1plus", "perl", "git", "sqlite", "lua"]
ENVIRONMENT = {"PYTHONMALLOC": "malloc", "TRACE_DIR": str(CACHE)}
TRACE_BYTES = 24 * 4_000_000  # a replay reads no further
PYTHON_JOB = """
import argparse, ast, inspect, json, typing
for module in argparse, inspect, typing:
    json.loads(json.dumps(ast.dump(ast.parse(inspect.getsource(module))).split()))
"""


def history() -> Path:
    """A repository of seeded edits, so that git has the same work wherever this runs."""
    repository = CACHE / "history.git"
    if not repository.exists():
        draw = random.Random(1).randrange
        files = [[f"line {draw(10**9)}\n" for _ in range(20 + draw(400))] for _ in range(200)]
        stream = []
        for commit in range(2000):
            stream.append(
                f"commit refs/heads/main\ncommitter A <a@example.org> {commit} +0000\ndata 4\nedit\n"
            )
            for index in (draw(len(files)) for _ in range(3)):
                at = draw(len(files[index]))
                files[index][at : at + draw(6)] = [f"line {draw(10**9)}\n" for _ in range(1 + draw(6))]
                text = "".join(files[index])
                stream.append(f"M 644 inline part{index % 12}/file{index}\ndata {len(text)}\n{text}\n")
        git = ["git", f"--git-dir={repository}"]
        subprocess.run([*git, "init", "-q", "--bare"], check=True)
        subprocess.run([*git, "fast-import", "--quiet"], input="".join(stream), text=True, check=True)
    return repository


def command(name: str) -> list[str]:
    match name:
        case "python":
            return [sys.executable, "-c", PYTHON_JOB]
        case "cc1plus":
            source = CACHE / "compile.ii"
            subprocess.run(["g++", "-E", JOBS / "compile.cpp", "-o", source], check=True)
            compiler = subprocess.check_output(["g++", "-print-prog-name=cc1plus"], text=True).strip()
            return [compiler, "-fpreprocessed", "-quiet", "-O2", str(source), "-o", "-"]
        case "perl":
            return [need("perl", "apt-get install perl"), str(JOBS / "index.pl")]
        case "git":
            return [
                need("git", "apt-get install git"),
                f"--git-dir={history()}",
                "log",
                "-p",
                "--stat",
                "main",
            ]
        case "sqlite":
            return [need("sqlite3", "apt-get install sqlite3"), ":memory:", f".read '{JOBS / 'orders.sql'}'"]
        case "lua":
            return [need("lua5.4", "apt-get install lua5.4"), str(JOBS / "world.lua")]
        case "jq":
            return [need("jq", "apt-get install jq"), "-n", "-f", str(JOBS / "report.jq")]
        case "gawk":
            return [need("gawk", "apt-get install gawk"), "-f", str(JOBS / "sessions.awk")]
        case "cmake":
            return [need("cmake", "apt-get install cmake"), "-P", str(JOBS / "targets.cmake")]
        case "vim":
            return [need("vim", "apt-get install vim"), "--clean", "-n", "-es", "-S", str(JOBS / "edit.vim")]
    sys.exit(f"no program is called {name}; there are {', '.join(NAMES)}")


def record(name: str) -> None:
    trace, partial = CACHE / name, CACHE / "recording"
    if trace.exists():
        return
    recorder = build("record.so", [YARDSTICK / "record.c"], ["-shared", "-fPIC"], CC)
    partial.unlink(missing_ok=True)
    environment = os.environ | {"LD_PRELOAD": str(recorder), "TRACE_FILE": str(partial)}
    quiet = subprocess.DEVNULL
    subprocess.run(command(name), env=environment, stdin=quiet, stdout=quiet, check=True)
    os.truncate(partial, min(partial.stat().st_size, TRACE_BYTES))
    shutil.move(partial, trace)
