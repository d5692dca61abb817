"""Damages the stored fixtures at random, and holds `report` and `diff` to what they promise.

    python3 tests/mutations.py [--perclock PATH] [--seeds FIRST:END] [--keep FOLDER]

A damaged file is either read, in every format, or refused with exit code 2 and one line that names
the file and the key. A crash, a hang, over 2 GB of memory, or a library's own message is a failure.
The same seed gives the same file, until a fixture is added.
"""

import argparse
import collections
import copy
import functools
import json
import os
import random
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
# Those under formats/ belong to checkpoints, whose readers scripts/fuzz covers.
FIXTURES = sorted(
    path for path in (ROOT / "tests/fixtures").rglob("*.json") if "formats" not in path.parts[-3:]
)
MOST_SECONDS = 60
MOST_MEGABYTES = 2048

Steps = tuple[str | int, ...]

NUMBERS = [
    *(0, 1, 2, -1, 0.5, -0.0, 1000, 10**6, 10**9, 1e-9, 1e-29, 1e29, 1e-300, 5e-324, 1e308, -1e308),
    *(2**31 - 1, 2**31, -(2**31), 2**32, 2**53, 2**63 - 1, 2**63, -(2**63), 2**64 - 1, 2**64),
    *(float("nan"), float("inf")),
]
OTHER_TYPES: list[Any] = [None, True, 7, 1.5, "", "7", "\x1b[2J<b>\0é" * 40, [], [[]], [1], {}]

RAW_MESSAGE = re.compile(
    r"json\.exception|parse error|_M_|std::|basic_string|vector::|map::at|array::at|\bsto[dil]\b"
    r"|bad.(optional|variant|alloc)|boost|read an unknown value|Sanitizer|runtime error"
)
NAMED_KEY = re.compile(r"result: (?P<key>[\w\[].*?) is (?P<missing>missing$)?")
# Refusals that are about the file as a whole. The tuning table's count entries from 1.
WHOLE_FILE = re.compile(
    r"it is cut off|it stops being JSON|the top level is|of nvbench's JSON|it times no cases"
    r"|a tuning times other cases|it is nvbench's|two of its cases are named"
    r"|entry \d+: |\"entries\" must be|no tuning table|reads only|not whole JSON|too large to read"
)


def places_in(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    """Of a long list, only its ends and about twenty items between."""
    if isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(step, int) and step % (len(value) // 20 | 1) and step < len(value) - 2:
                continue
            yield (*steps, step), each
            yield from places_in(each, (*steps, step))


@functools.cache
def kinds_of_place(fixture: Path) -> list[list[Steps]]:
    """Its values by their keys without indices, so that 1,000 windows count as one."""
    kinds = collections.defaultdict(list)
    for steps, _ in places_in(json.loads(fixture.read_text())):
        kinds[tuple(each if isinstance(each, str) else 0 for each in steps)].append(steps)
    return list(kinds.values())


@functools.cache
def job_of(fixture: Path) -> str | None:
    job: str | None = json.loads(fixture.read_text()).get("job")
    return job


@functools.cache
def values_by_key() -> dict[str | int, list[str]]:
    """What each key holds in any fixture, or may hold by the schema, as JSON."""
    values = collections.defaultdict(set)
    for fixture in FIXTURES:
        file = json.loads(fixture.read_text())
        for steps in (each for kind in kinds_of_place(fixture) for each in kind[:4] + kind[-1:]):
            if len(text := json.dumps(parent_of(file, steps)[steps[-1]])) < 2000:
                values[steps[-1]].add(text)
    for steps, value in places_in(json.loads((ROOT / "docs/result.schema.json").read_text())):
        if steps[-1] == "enum":
            values[steps[-2]].update(map(json.dumps, value))
    return {key: sorted(texts) for key, texts in values.items()}


def steps_of(key: str) -> Steps:
    """("a", 1, "b") for `a[1].b`."""
    parts = re.findall(r"\[(\d+)\]|([^.\[]+)", key)
    return tuple(int(index) if index else name for index, name in parts)


def parent_of(file: Any, steps: Steps) -> Any:
    return functools.reduce(lambda value, step: value[step], steps[:-1], file)


# Each kind of damage is done to `parent[step]`. `other` is the value of a place of the same kind.
Damage = Callable[[random.Random, Any, Any, Any], None]


def delete(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    del parent[step]


def retype(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    parent[step] = copy.deepcopy(rng.choice(OTHER_TYPES))


def make_unknown(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    parent[step] = None
    if isinstance(parent, dict):
        parent.setdefault("unknown", {})[step] = "a reason"


def borrow(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    parent[step] = json.loads(rng.choice(values_by_key()[step]))


def repeat_other(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    parent[step] = copy.deepcopy(other)


def make_extreme(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    number = rng.choice(NUMBERS)
    parent[step] = str(number) if isinstance(parent[step], str) else number


def nudge(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    if isinstance(parent[step], int):
        parent[step] += rng.choice([-2, -1, 1, 2, 100])
    else:
        parent[step] *= rng.choice([-1, 0, 1e-9, 1e-3, 0.5, 2, 1e3, 1e9])


def negate(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    parent[step] = not parent[step]


def empty(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    parent[step] = type(parent[step])()


def shorten(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    del parent[step][rng.randrange(len(parent[step])) :]


def duplicate(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    items = parent[step]
    items.insert(rng.randrange(len(items) + 1), copy.deepcopy(rng.choice(items)))


def reorder(rng: random.Random, parent: Any, step: Any, other: Any) -> None:
    value = parent[step]
    items = list(value.items()) if isinstance(value, dict) else value
    parent[step] = type(value)(rng.sample(items, len(items)))


DAMAGE_TO_ANY: list[Damage] = [delete, retype, make_unknown, borrow, repeat_other]
DAMAGE_BY_TYPE: dict[type, list[Damage]] = {
    bool: [negate] * 4,
    int: [make_extreme, nudge] * 3,
    float: [make_extreme, nudge] * 3,
    str: [empty, borrow, borrow, make_extreme],
    list: [empty, shorten, duplicate, reorder] * 2,
    dict: [empty, reorder],
    type(None): [borrow] * 4,
}


def alike(value: Any, steps: Steps) -> list[Steps]:
    """The places with the same keys, at every index."""
    if not steps:
        return [()]
    firsts = range(len(value)) if isinstance(steps[0], int) else {steps[0]} & value.keys()
    return [(first, *rest) for first in firsts for rest in alike(value[first], steps[1:])]


def damage_once(rng: random.Random, file: Any, kind: list[Steps]) -> str:
    """Damages one place of a kind, or all, or swaps two. Returns what it did."""
    steps, others = rng.choice(kind), rng.choice(kind)
    parent, other_parent = parent_of(file, steps), parent_of(file, others)
    value, other = parent[steps[-1]], other_parent[others[-1]]
    if steps != others and rng.random() < 0.15:
        parent[steps[-1]], other_parent[others[-1]] = other, value
        return f"swap {steps} and {others}"
    damage = rng.choice(DAMAGE_TO_ANY + DAMAGE_BY_TYPE[type(value)])
    everywhere = rng.random() < 0.25
    seed = rng.random()
    for each in alike(file, steps)[::-1] if everywhere else [steps]:
        damage(random.Random(seed), parent_of(file, each), each[-1], other)
    return f"{damage.__name__} {'all like ' if everywhere else ''}{steps}"


@dataclass
class Mutant:
    fixture: Path
    damage: list[str]
    text: str


def mutant_of(seed: int) -> Mutant:
    rng = random.Random(seed)
    # A small file has as many kinds of key as a large one, and takes less time.
    (fixture,) = rng.choices(
        FIXTURES, [max(each.stat().st_size, 30_000) ** -0.5 for each in FIXTURES]
    )
    file = json.loads(fixture.read_text())
    intact = text = json.dumps(file)
    done: list[str] = []
    wanted = rng.choice([1, 1, 2, 3])
    while len(done) < wanted or text == intact:
        try:
            done.append(damage_once(rng, file, rng.choice(kinds_of_place(fixture))))
        except (LookupError, TypeError, ValueError, AttributeError):
            done.append("part of another")  # earlier damage took the place away
        text = json.dumps(file)
    if rng.random() < 0.03:
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", "}" + text[at:], "e999" + text[at:], text[at + 1 :]])
        done.append(f"edit byte {at}")
    return Mutant(fixture, done, text)


class BrokenPromiseError(Exception):
    pass


def check_refusal(reason: str, text: str) -> None:
    if RAW_MESSAGE.search(reason) or not reason.isprintable():
        raise BrokenPromiseError(f"a raw message: {reason!r}")
    if WHOLE_FILE.search(reason) or "is too large for a number" in reason:
        return
    if not (named := NAMED_KEY.search(reason)):
        raise BrokenPromiseError(f"it names no key: {reason}")
    steps = steps_of(named["key"])
    try:
        parent = parent_of(json.loads(text), steps)
        is_there = steps[-1] in (parent if isinstance(parent, dict) else range(len(parent)))
    except (LookupError, TypeError) as error:
        raise BrokenPromiseError(f"it names a key that is not there: {reason}") from error
    if is_there == bool(named["missing"]):
        raise BrokenPromiseError(f"it is wrong about the key: {reason}")


@functools.cache
def is_sanitized(perclock: Path) -> bool:
    return re.search(rb"__[at]san_init", perclock.read_bytes()) is not None


def run(perclock: Path, folder: str, *words: str) -> tuple[int, str]:
    limit = f":hard_rss_limit_mb={MOST_MEGABYTES}"
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    env |= {name: env.get(name, "") + limit for name in ("ASAN_OPTIONS", "TSAN_OPTIONS")}
    with subprocess.Popen(
        [perclock, *words], cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        if not is_sanitized(perclock):  # a sanitizer reserves terabytes of addresses
            resource.prlimit(process.pid, resource.RLIMIT_AS, (MOST_MEGABYTES << 20,) * 2)
        try:
            error = process.communicate(timeout=MOST_SECONDS)[1]
        except subprocess.TimeoutExpired:
            process.kill()
            raise BrokenPromiseError(f"{' '.join(words)} hangs") from None
    return process.returncode, error.decode(errors="backslashreplace")


def is_read(perclock: Path, mutant: Mutant, folder: str) -> bool:
    """Raises BrokenPromiseError unless every command reads it, or refuses it as it should."""
    name = "out/damaged.json"
    Path(folder, "out").mkdir()
    Path(folder, name).write_text(mutant.text)

    def reads(*words: str, sound: tuple[int, str] = (0, "")) -> bool:
        code, error = run(perclock, folder, *words)
        if code == 2 and error.startswith(f"error: {name}: "):
            check_refusal(error.removesuffix("\n"), mutant.text)
            return False
        if (code, error) != (0, "") and (code, error[: len(sound[1]) or None]) != sound:
            raise BrokenPromiseError(f"{' '.join(words)} exits with {code}: {error[:2000]}")
        return True

    if mutant.fixture.name.startswith("tuning_"):
        no_gpu = 3, "error: no usable GPU"  # which comes once the table is read
        return reads("tune", "nvfp4,shape=1x1024x4096", "--table", name, sound=no_gpu)

    opens = reads("report", name)
    for ending in ("html", "md", "csv") if opens else ():
        if not reads("report", name, "-o", f"report.{ending}"):
            raise BrokenPromiseError(f"only as {ending} is it refused")

    sides = [str(mutant.fixture), name][:: 1 if len(mutant.text) % 2 else -1]
    outputs = ["--json", "d.json", "--markdown", "d.md", "--html", "d.html", "--csv", "d.csv"]
    job = job_of(mutant.fixture)
    is_comparable = job not in (None, "tune") or mutant.fixture.parent.name == "nvbench"
    if reads("diff", *(sides if is_comparable else [name, name]), *outputs, sound=(1, "")):
        if not opens:
            raise BrokenPromiseError("diff reads what report refuses")
        # What perclock writes from a file that it accepts, it must accept too.
        if (outcome := run(perclock, folder, "report", "d.json")) != (0, ""):
            raise BrokenPromiseError(f"its diff does not open: {outcome}")

    if job:
        shutil.copy(ROOT / "tests/fixtures/h200_warm.json", Path(folder, "out/sound.json"))
        if not reads("report", "out", "-o", "survey.json"):
            raise BrokenPromiseError("it ends a survey")
        problems = json.loads(Path(folder, "survey.json").read_text())["problems"]
        if not opens and [each["file"] for each in problems] != [name]:
            raise BrokenPromiseError(f"a survey lists {problems}")
    return opens


def outcome_of(perclock: Path, seed: int, keep: Path | None = None) -> str:
    """Either "read" or "refused", or else what went wrong."""
    mutant = mutant_of(seed)
    with tempfile.TemporaryDirectory() as folder:
        try:
            return "read" if is_read(perclock, mutant, folder) else "refused"
        except BrokenPromiseError as error:
            if keep:
                (keep / f"{seed}.json").write_text(mutant.text)
            return f"seed {seed}, {mutant.fixture.name} after {mutant.damage}: {error}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--perclock", type=Path, default=ROOT / "build/debug/perclock")
    parser.add_argument("--seeds", default="0:5000", metavar="FIRST:END")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the files that fail")
    options = parser.parse_args()
    if not options.perclock.is_file():
        parser.error(f"{options.perclock} is not there; build it, or give --perclock")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    seeds = range(*map(int, options.seeds.split(":")))
    attempt = functools.partial(outcome_of, options.perclock.resolve(), keep=options.keep)
    counts: collections.Counter[str] = collections.Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        for outcome in pool.map(attempt, seeds):
            is_sound = outcome in ("read", "refused")
            counts[outcome if is_sound else "failed"] += 1
            if not is_sound:
                print(outcome, flush=True)
    print(", ".join(f"{counts[each]} {each}" for each in ("read", "refused", "failed")))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
