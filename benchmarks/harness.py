"""What the benchmarks share: command-line options, CPU pinning, timing and the output format."""

import argparse
import json
import math
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from gramgp.dsl.config.settings import format_setting_value, read_setting
from gramgp.support.errors import GramgpError
from gramgp.support.text_table import format_text_table

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")
DATA_HELP, TOOLS_HELP = "the directory of the public tables", "the directory of law_recovery.py"
OPERON_HELP = "a Python 3.14 interpreter with pyoperon 0.6.2 and scikit-learn"

type Row = list[object]
type Timer = Callable[[int], float]  # returns the seconds that a number of calls take


def use_one_core(core: int | None = None) -> None:
    """Pin this process and its children to `core` or else the last, and limit libraries to one thread."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    threadpool_limits(1)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0)) if core is None else core])


def _pin_worker(free_cores: SimpleQueue[int]) -> None:
    use_one_core(free_cores.get())


def map_on_cores[Task, Output](
    function: Callable[[Task], Output], tasks: Iterable[Task], process_count: int
) -> list[Output]:
    """Return `function` of each of `tasks`, from `process_count` processes that have a core each."""
    cores, free_cores = sorted(os.sched_getaffinity(0)), multiprocessing.SimpleQueue()
    if not 1 <= process_count <= len(cores):
        sys.exit(f"--processes must be from 1 to {len(cores)}, the number of cores, not {process_count}")
    for core in cores[-process_count:]:
        free_cores.put(core)
    with ProcessPoolExecutor(process_count, initializer=_pin_worker, initargs=(free_cores,)) as executor:
        return list(executor.map(function, tasks))


def create_parser(
    description: str | None, reads_tables: bool = False, runs_operon: bool = False, checks_laws: bool = False
) -> argparse.ArgumentParser:
    """Return a parser with `--seed`, plus `--data`, `--operon` and `--tools` where they are needed."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0, help="seed of the first run; later runs add 1")
    if reads_tables:
        parser.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    if runs_operon:
        parser.add_argument("--operon", type=Path, required=True, help=OPERON_HELP)
    if checks_laws:
        parser.add_argument("--tools", type=Path, required=True, help=TOOLS_HELP)
    return parser


def parse_setting(text: str) -> tuple[str, object]:
    """Return the name and the validated value of the setting in `text`, which is NAME=VALUE."""
    name, _, value = text.partition("=")
    try:
        return name, read_setting(name, value)
    except GramgpError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_search_options(parser: argparse.ArgumentParser) -> None:
    """Add `--processes`, and `--set`, whose (name, value) pairs are stored as `settings`."""
    parser.add_argument("--processes", type=int, default=1, help="searches to run at once, one per core")
    parser.add_argument(
        "--set",
        type=parse_setting,
        action="append",
        default=[],
        dest="settings",
        metavar="NAME=VALUE",
        help="a setting for every gramgp search; may be repeated",
    )


def format_settings(settings: Sequence[tuple[str, object]]) -> str:
    return (
        ", ".join(f"{name} = {format_setting_value(value)}" for name, value in settings) or "default settings"
    )


class CommandResult(NamedTuple):
    """The result and the cost of one `gramgp` process."""

    run: dict[str, Any]  # as `--json` prints it
    seconds: float
    peak_bytes: int


def run_gramgp_command(*arguments: object) -> CommandResult:
    """Run `gramgp ARGUMENTS --json` in a new process. Exit with its standard error if it fails."""
    command = [sys.executable, "-m", "gramgp", *map(str, arguments), "--json"]
    meter = [sys.executable, "-m", "benchmarks.process_meter"]
    process = subprocess.run([*meter, *command], capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{process.stderr}")
    output, seconds, peak_bytes = json.loads(process.stdout)
    return CommandResult(json.loads(output)["runs"][0], seconds, peak_bytes)


def measure_min_seconds(timers: Sequence[Timer], min_duration: float, repeat_count: int) -> list[float]:
    """Return each timer's lowest seconds per call, from timings that last at least `min_duration`.

    The timers alternate, so that a change in the machine's speed affects all of them equally.
    """
    call_counts = [math.ceil(min_duration / timer(1)) for timer in timers]
    rounds = [
        [timer(count) / count for timer, count in zip(timers, call_counts, strict=True)]
        for _ in range(repeat_count)
    ]
    return list(map(min, zip(*rounds, strict=True)))


def log_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def format_status(is_target_met: object) -> str:
    return "met" if is_target_met else "NOT MET"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(map(str, row)) for row in (header, *rows)]
    print(f"\n{title}\n\n{format_text_table(cells, '<'.ljust(len(header), '>'))}", flush=True)
