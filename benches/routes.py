"""The routes that move an existing plugin or program onto a heap."""

import functools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import build
from build import CACHE, HERE, ROOT


@functools.cache
def preload() -> Path:
    """The library that is installed as libvtheap_preload.so."""
    folder = CACHE / "for-c"
    subprocess.run(["cargo", "preload", "-q", f"--target-dir={folder}"], cwd=ROOT, check=True)
    return folder / "preload/libvtheap.so"


def jobs(libraries: Path, arguments: list[str]) -> dict[str, Callable[[], object]]:
    """By title. The arguments are those of any probe."""
    source, include = HERE / "probes/routes.cpp", f"-I{ROOT / 'include'}"
    # Without the first flag, GCC guesses a virtual call's target and inlines it.
    flags = ["-fno-devirtualize-speculatively", include]
    shared = [*flags, f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lvtheap"]
    usual = build.build("routes", [source], shared)
    no_plt = build.build("routes", [source], [*shared, "-fno-plt"])
    start = build.build("start.o", [ROOT / "src/redirect/start.c"], ["-c", include], build.CC)
    relinked = build.build("routes", [source, start, libraries / "libvtheap.a"], flags)

    def job(program: Path, **environment: str) -> Callable[[], object]:
        command = [str(program), *arguments]
        return functools.partial(subprocess.run, command, env=os.environ | environment, check=True)

    return {
        "vth_redirect": job(usual, ROUTE="redirect"),
        "vth_redirect, of a module built with -fno-plt": job(no_plt, ROUTE="redirect"),
        "A module that is not redirected": job(usual, ROUTE="other modules"),
        "vtheap::malloc": job(relinked),
        "libvtheap_preload.so": job(usual, LD_PRELOAD=str(preload())),
        "libvtheap_preload.so, under a program built with -fno-plt": job(no_plt, LD_PRELOAD=str(preload())),
        "libER": job(usual, ROUTE="libER"),
    }
