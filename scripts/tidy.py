"""Runs clang-tidy on C++ files: tidy.py BUILD [--each] FILE...

Parsing headers takes most of its time, so a folder's files are first checked as one. Only if that
finds something are they checked one by one, which then decides. With --each they always are, which
also shows that each compiles alone.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def tidy(file: Path, commands: Path) -> subprocess.CompletedProcess[str]:
    options = "--quiet", "--config-file=.clang-tidy", "--extra-arg=-Wno-unknown-warning-option"
    return subprocess.run(
        ["clang-tidy-22", *options, "-p", commands, file],
        capture_output=True,
        text=True,
        check=False,
    )


def joined(files: list[Path]) -> str:
    """Their text, and not includes of them, since some checks look only at the main file."""
    lines: list[str] = []
    for file in files:
        included = {line for line in lines if line.startswith("#include")}
        lines += [x for x in file.read_text(encoding="utf-8").splitlines() if x not in included]
    return "\n".join(lines) + "\n"


def flags_of(entry: dict[str, str]) -> str:
    return entry["command"].partition(" -o ")[0]


def faults_in(files: list[Path], entry: dict[str, str], build: Path) -> str:
    if len(files) > 1:
        folder = build / "joined" / files[0].relative_to(Path.cwd())
        folder.mkdir(parents=True, exist_ok=True)
        (whole := folder / "all.cpp").write_text(joined(files), encoding="utf-8")
        command = f"{flags_of(entry)} -iquote '{files[0].parent}' -c '{whole}'"
        own = entry | {"file": str(whole), "command": command}
        (folder / "compile_commands.json").write_text(json.dumps([own]))
        if tidy(whole, folder).returncode == 0:
            return ""
    runs = (tidy(file, build) for file in files)
    return "".join(each.stdout + each.stderr for each in runs if each.returncode != 0)


def main() -> str | int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--each", action="store_true")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    build = args.build.resolve()
    entries = {
        Path(x["file"]): x for x in json.loads((build / "compile_commands.json").read_text())
    }
    groups = defaultdict(list)
    for file in map(Path.resolve, args.files):
        groups[file if args.each else file.parent, flags_of(entries[file])].append(file)
    largest_first = sorted(groups.values(), key=len, reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        faults = pool.map(lambda files: faults_in(files, entries[files[0]], build), largest_first)
        return "".join(faults) or 0


if __name__ == "__main__":
    sys.exit(main())
