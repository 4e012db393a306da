"""Builds vtheap, the peers and the measuring programs, each once, into target/benches."""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
YARDSTICK = HERE / "yardstick"
CACHE = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "benches"
SYSTEM_LIBS = Path("/usr/lib/x86_64-linux-gnu")
PRELOADS = {
    "jemalloc": ("libjemalloc.so.2", "libjemalloc2"),
    "tcmalloc": ("libtcmalloc_minimal.so.4", "libtcmalloc-minimal4"),
}
PEERS = ["glibc", *PRELOADS, "snmalloc", "mimalloc", "mi_heap"]
OPTIMISED = ["-O3", "-DNDEBUG", "-pthread"]
CC = ["gcc", *OPTIMISED]
CXX = ["g++", "-std=c++20", *OPTIMISED]
PLUGIN = ["-shared", "-fPIC", "-flto=auto", "-fno-plt", "-fvisibility=hidden", "-ftls-model=initial-exec"]
WRAPPER = YARDSTICK / "peers/peer.cpp"


class Contender(NamedTuple):
    library: Path
    environment: dict[str, str]


def need(program: str, remedy: str) -> str:
    return shutil.which(program) or sys.exit(f"{program} is missing: {remedy}")


def build(name: str, sources: Sequence[Path], flags: Sequence[str], compiler: Sequence[str] = CXX) -> Path:
    """Compiles, unless the same command has already compiled the same sources and headers."""
    folders = [YARDSTICK, *(source.parent for source in sources if source.parent.parent == HERE)]
    folders += [Path(flag[2:]) for flag in flags if flag.startswith("-I")]
    headers = sorted({header for folder in folders for header in folder.rglob("*.h*")})
    inputs = b"".join(path.read_bytes() for path in [*sources, *headers]) + str([compiler, flags]).encode()
    output = CACHE / f"{hashlib.sha256(inputs).hexdigest()[:12]}-{name}"
    if not output.exists():
        print(f"building {name}", file=sys.stderr)
        subprocess.run([*compiler, *sources, *flags, "-o", output], check=True)
    return output


@functools.cache
def release(target: str = "", for_rust: bool = False) -> Path:
    """The folder of a build as users make it. Cargo's own bench build has test features, and unwinds."""
    folder = CACHE / ("for-rust" if for_rust else "for-c")
    command = ["rustc", "--lib", "--release", "--crate-type=rlib"] if for_rust else ["c-libraries"]
    command += ["-q", f"--target-dir={folder}", *([f"--target={target}"] if target else [])]
    subprocess.run(["cargo", *command], cwd=ROOT, check=True)
    return folder / target / "release"


@functools.cache
def crate_folder(name: str) -> Path:
    # A copy, so that no lock file appears in the source tree.
    manifest = shutil.copyfile(YARDSTICK / "peers/Cargo.toml", CACHE / "Cargo.toml")
    command = ["cargo", "metadata", "-q", "--format-version=1", f"--manifest-path={manifest}"]
    packages = json.loads(subprocess.check_output(command))["packages"]
    return next(Path(package["manifest_path"]).parent for package in packages if package["name"] == name)


def mimalloc(name: str, sources: list[Path], define: str, compiler: Sequence[str] = CXX) -> Path:
    folder = crate_folder("libmimalloc-sys") / "mimalloc"
    flags = [*PLUGIN, f"-I{folder}/include", "-DMI_DEBUG=0", *define.split()]
    return build(name, [*sources, folder / "src/static.c"], flags, compiler)


def peer(name: str) -> Contender:
    if name in ("mimalloc", "mi_heap"):
        return Contender(mimalloc(name, [WRAPPER], "-DPEER_MIMALLOC" + "_HEAP" * (name == "mi_heap")), {})
    if name == "snmalloc":
        flags = [*PLUGIN, f"-I{crate_folder('snmalloc-sys')}/upstream/src", "-mcx16", "-DPEER_SNMALLOC"]
        flags += ["-DSNMALLOC_USE_WAIT_ON_ADDRESS=1", "-DSNMALLOC_HAS_LINUX_FUTEX_H"]
        return Contender(build(name, [WRAPPER], flags), {})
    system = build("system", [WRAPPER], PLUGIN)
    if name == "glibc":
        return Contender(system, {})
    if name not in PRELOADS:
        sys.exit(f"no peer is called {name}; there are {', '.join(PEERS)}")
    file, package = PRELOADS[name]
    if not (SYSTEM_LIBS / file).exists():
        sys.exit(f"{file} is missing: apt-get install {package}")
    return Contender(system, {"LD_PRELOAD": str(SYSTEM_LIBS / file)})


def floor() -> Contender:
    library = build("floor", [YARDSTICK / "peers/floor.cpp"], PLUGIN)
    return Contender(library, {"FLOOR_ADDRESSES": str(CACHE / "addresses")})


def driver(workloads: Path, *flags: str, name: str = "driver", compiler: Sequence[str] = CXX) -> Path:
    return build(name, [YARDSTICK / "main.cpp", workloads], flags, compiler)
