"""Runs a paper's experiments and builds the text and the records that `gramgp reproduce` prints and saves."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from attrs import asdict

from gramgp.compiler.arrays import Array
from gramgp.metrics.run_statistics import estimate_proportion
from gramgp.papers import whigham, zhang
from gramgp.papers.zhang import EARLY, GENERATIONS, LAST, ErrorCurves, VotingConfig, get_at_generation
from gramgp.support.text_table import format_text_table

type Record = dict[str, Any]

_ZHANG_NOTES = f"""\
One expert is the best program. Unless stated, votes are multiplicative with gamma 0.9.
Unless stated, an effect is the reduction in test error, in percentage points, paired within each run.
A claim holds if its whole interval is above 0 (for a match, above -{zhang.EQUIVALENCE_MARGIN:g};
for gamma, on one side of 0), and fails if none of it is.
Otherwise, or with fewer than {zhang.MIN_RUN_COUNT} runs, it is open."""


class PaperReport(NamedTuple):
    """The results of a paper's experiments, in each of the forms that they are presented in."""

    text: str
    tables: dict[str, list[Record]]  # for JSON and CSV
    curves: Sequence[ErrorCurves] = ()  # for the figures


def reproduce_whigham(seed: int, runs: int | None, show_status: Callable[[str], None]) -> PaperReport:
    """Compare the published success rates with those of `runs` consecutive seeds, by default 100."""
    seeds = range(seed, seed + (runs or whigham.RUN_COUNT))
    rows, records = [["problem", "paper", "measured", "95% interval", "agrees", "experiment"]], []
    for name, (published_count, description) in whigham.EXPERIMENTS.items():
        published = estimate_proportion(published_count, whigham.RUN_COUNT)
        rate = estimate_proportion(solved := whigham.count_solved_runs(name, seeds, show_status), len(seeds))
        rates = f"{published.value:.0%}", f"{rate.value:.1%}", f"{rate.low:.1%} to {rate.high:.1%}"
        agrees = whigham.are_rates_consistent(published, rate)
        rows.append([name, *rates, "yes" if agrees else "no", description])
        record = {"problem": name, "seed": seed, "runs": len(seeds), "solved": solved}
        record |= {"published": published.value, "measured": rate.value, "low": rate.low, "high": rate.high}
        records.append(record | {"agrees": agrees})
    heading = f"Runs that solve the 6-multiplexer, of {len(seeds):,} each (from seed {seed})."
    note = f"The paper made {whigham.RUN_COUNT} runs. Rates agree unless they differ at the 5% level."
    return PaperReport("\n\n".join([heading, format_text_table(rows), note]), {"success": records})


def reproduce_zhang(seed: int, runs: int | None, show_status: Callable[[str], None]) -> PaperReport:
    """Report the test errors, the weights and each claim's conclusion for every problem and selection."""
    all_curves, paragraphs = list(zhang.run_experiments(seed, runs, show_status)), []
    tables: dict[str, list[Record]] = {"claims": [], "errors": [], "weights": []}
    for curves in all_curves:
        runs = len(curves.train_errors)
        key = {"problem": curves.problem, "selection": curves.selection, "seed": seed, "runs": runs}
        rows = [["effect", "95% interval", "verdict", "claim"]]
        for hypothesis in zhang.list_hypotheses(curves):
            effect, conclusion = zhang.evaluate_hypothesis(hypothesis)
            interval = f"{effect.low:+.2f} to {effect.high:+.2f}"
            rows.append([f"{effect.value:+.2f}", interval, conclusion, hypothesis.text])
            tables["claims"].append(key | {"claim": hypothesis.text, **asdict(effect), "verdict": conclusion})
        for (config, errors), generation in product(curves.test_errors.items(), GENERATIONS):
            test, train = (_compute_mean(x, generation) for x in (errors, curves.train_errors))
            means = {"generation": generation, "test_error": test, "best_train_error": train}
            tables["errors"].append(key | config._asdict() | means)
        for generation in GENERATIONS:
            weights = {f"weight_{n}": x for n, x in enumerate(_compute_mean(curves.weights, generation), 1)}
            tables["weights"].append(key | {"generation": generation} | weights)
        heading = "== {problem}, {selection} selection, runs: {runs:,} (from seed {seed})".format(**key)
        paragraphs += [heading, *_format_error_tables(curves), format_text_table(rows)]
    return PaperReport("\n\n".join([*paragraphs, _ZHANG_NOTES]), tables, all_curves)


def _format_error_tables(curves: ErrorCurves) -> Iterator[str]:
    """Yield a caption and two tables of mean test errors: by voting rule and expert count, and by gamma."""

    def format_cell(config: VotingConfig) -> str:
        return " /".join(f"{_compute_mean(curves.test_errors[config], x):5.1f}" for x in (EARLY, LAST))

    yield f"Mean test error in %, at generation {EARLY} / {LAST}:"
    headers = ["experts", *map(str, zhang.EXPERT_COUNTS), ""], ["gamma", *map(str, zhang.GAMMAS), ""]
    for header, configs in zip(headers, (zhang.CONFIGS_BY_RULE, zhang.CONFIGS_BY_GAMMA), strict=True):
        yield format_text_table([header, *([name, *map(format_cell, x), ""] for name, x in configs.items())])


def _compute_mean(values: Array, generation: int) -> Any:
    """Return the mean over the runs of `values` at `generation`, as a float or a list of floats."""
    return get_at_generation(values, generation).mean(axis=0).tolist()
