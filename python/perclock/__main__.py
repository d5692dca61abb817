"""The perclock command, in a process that can run `py` workloads and the judge."""

import os
import sys

from perclock import _native
from perclock._bench.frameworks import Frameworks
from perclock._bench.script import Scripts
from perclock._judge.api import judge_for_command_line


def main() -> int:
    """Runs the command line, and returns its exit code."""
    words = [b"perclock", *map(os.fsencode, sys.argv[1:])]
    del sys.argv[1:]  # a script that parses its own arguments must not find ours
    try:
        with Frameworks() as frameworks, Scripts(frameworks) as scripts:
            return _native.command_line(words, scripts.load, judge_for_command_line)
    except MemoryError:
        print("error: too little memory on the host", file=sys.stderr)
        return 3


if __name__ == "__main__":
    sys.exit(main())
