#!/usr/bin/env python3
"""Puts the saved output of measurements into docs/benchmarks.md, each between its two comment lines."""

import argparse
import re
import sys
from pathlib import Path

from build import ROOT

PAGE = ROOT / "docs/benchmarks.md"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outputs", type=Path, nargs="+", help="files that hold what run.py printed")
    page = PAGE.read_text(encoding="utf-8")
    for output in parser.parse_args().outputs:
        try:
            _, *parts = re.split(r"^## (\S+)$", output.read_text(encoding="utf-8"), flags=re.MULTILINE)
        except (OSError, ValueError) as error:
            sys.exit(f"{output}: {error}")
        if not parts:
            sys.exit(f"{output}: it holds no measurement")
        for name, printed in zip(parts[::2], parts[1::2], strict=True):
            before, start, rest = page.partition(f"<!-- {name} -->")
            _, end, after = rest.partition("<!-- end -->")
            if not end:
                sys.exit(f"{PAGE} has no place for {name}")
            page = f"{before}{start}\n\n{printed.strip()}\n\n{end}{after}"
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
