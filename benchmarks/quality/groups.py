"""How many laws with two parameters for each group one generic grammar recovers, and what a group costs.

A formula is recovered if it has about the law's size and if SciPy, refitting its `param`s and decimals on new
rows without noise, makes it equal the law in every group.
"""

import time
from argparse import Namespace
from functools import partial

import numpy as np
from attrs import evolve
from scipy.optimize import least_squares

import gramgp
from benchmarks.harness import (
    add_search_options,
    create_parser,
    format_settings,
    format_status,
    log_progress,
    map_on_cores,
    print_table,
    use_one_core,
)
from benchmarks.problems.group_laws import HELD_OUT_LAWS, TUNING_LAWS, GroupLaw, Range
from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, Input, Literal, ParamValue, map_leaves
from gramgp.dsl.ast.problem import Variable
from gramgp.dsl.types import Type

# The grammar that docs/parameters.md recommends.
GRAMMAR = """
target y: real
param a, b per group

E    -> E + E | E - E | <2> E * E | <2> E / E | E ** Leaf | E ** 2
E    -> exp(E) | <0.5> log(E) | <0.5> sqrt(E) | <9> Leaf
Leaf -> <3> column(real) | a | b | <2> const()
"""
SUITES = {"tuning": TUNING_LAWS, "held-out": HELD_OUT_LAWS}
GROUP_COUNT, GROUP_ROWS, NOISE, TARGET_SHARE = 20, 20, 0.01, 0.8
MAX_EXTRA_NODES, MAX_RELATIVE_ERROR = 4, 1e-7
MANY_GROUPS, MAX_COST_RATIO = 1000, 2

type Table = dict[str, Array]


def draw_values(bounds: Range, count: int, rng: np.random.Generator) -> Array:
    low, high = bounds
    return (
        np.exp(rng.uniform(*np.log(bounds), count)) if 0 < 20 * low < high else rng.uniform(low, high, count)
    )


def parse_law(law: GroupLaw) -> gramgp.Program:
    return gramgp.parse_program(law.formula, gramgp.parse("input a, b, x, z: real\nE -> a + b + x + z"))


def sample_law(law: GroupLaw, group_count: int, group_rows: int, seed: int, noise: float) -> Table:
    """Return a table of `law` with relative `noise`. The groups' parameters depend only on `seed`."""
    rng, groups = np.random.default_rng(seed), np.arange(group_count).repeat(group_rows)
    a, b = (draw_values(bounds, group_count, rng)[groups] for bounds in (law.a, law.b))
    rng = np.random.default_rng([seed, group_rows])
    inputs = {
        name: draw_values(bounds, len(groups), rng) for name, bounds in (("x", law.x), ("z", law.z)) if bounds
    }
    return inputs | {
        "group": groups,
        "y": parse_law(law)(a=a, b=b, **inputs) * rng.normal(1, noise, len(groups)),
    }


def is_recovered(law: GroupLaw, program: gramgp.Program, seed: int) -> bool:
    if program.size > parse_law(law).size + MAX_EXTRA_NODES:
        return False
    table = sample_law(law, GROUP_COUNT, GROUP_ROWS + 5, seed, noise=0)
    target, groups = table.pop("y"), table.pop("group")
    initial: list[float] = []
    indices: dict[
        str, Array
    ] = {}  # by the input that replaces an unknown: its index in `initial` on each row

    def replace_unknown(leaf: Expression) -> Expression:
        if isinstance(leaf, ParamValue):
            if leaf.name not in indices:
                indices[leaf.name] = len(initial) + groups
                initial.extend(leaf.by_level[str(group)] for group in range(GROUP_COUNT))
            return Input(leaf.name)
        if type(leaf) is Literal and isinstance(leaf.value, float):
            indices[name := f"c{len(initial)}"] = np.full(len(groups), len(initial))
            initial.append(leaf.value)
            return Input(name)
        return leaf

    expression = map_leaves(program.expression, replace_unknown)
    inputs = tuple(Variable(name, Type.REAL) for name in [*table, *indices])
    formula = gramgp.Program(expression, evolve(program.problem, inputs=inputs, constants=()))

    def compute_errors(factors: Array) -> Array:
        unknowns = {name: (factors * initial)[index] for name, index in indices.items()}
        return np.asarray(np.nan_to_num(formula(**table, **unknowns) / target - 1, nan=1e3).clip(-1e3, 1e3))

    if not initial:
        return False
    fit = least_squares(compute_errors, np.ones(len(initial)), x_scale="jac", gtol=1e-14, max_nfev=40)
    return bool(np.abs(fit.fun).max() < MAX_RELATIVE_ERROR)


def recover_law(arguments: Namespace, law: GroupLaw) -> bool:
    problem, table = gramgp.parse(GRAMMAR), sample_law(law, GROUP_COUNT, GROUP_ROWS, arguments.seed, NOISE)
    budget = (
        {"max_evaluations": arguments.evaluations}
        if arguments.evaluations
        else {"max_seconds": arguments.seconds}
    )
    start = time.process_time()
    result = gramgp.evolve(problem, table, seed=arguments.seed, jobs=1, **budget | dict(arguments.settings))
    seconds, recovered = time.process_time() - start, is_recovered(law, result.best, arguments.seed)
    status = "recovered" if recovered else "missed"
    log_progress(f"{status:9} {seconds:4.1f} s {result.evaluations:7,} programs  {law.name}: {result.best}")
    return recovered


def measure_row_cost(group_count: int, group_rows: int, seed: int) -> float:
    """Return the CPU nanoseconds for each program and row of a search that does not sample the table."""
    table, problem = sample_law(TUNING_LAWS[0], group_count, group_rows, seed, NOISE), gramgp.parse(GRAMMAR)
    marks: list[tuple[float, int]] = []
    gramgp.evolve(
        problem, table, seed=seed, jobs=1, sample=None, max_evaluations=1500, simplify=False,
        callback=lambda row: marks.append((time.process_time(), row.evaluations)),
    )  # fmt: skip
    seconds, evaluations = np.subtract(marks[-1], marks[0])
    return float(1e9 * seconds / evaluations / (group_count * group_rows))


def print_costs(seed: int) -> None:
    many = measure_row_cost(MANY_GROUPS, GROUP_ROWS, seed)
    rows = []
    for label, group_rows in ("of the same size", GROUP_ROWS), ("of as many rows in all", MANY_GROUPS):
        few = measure_row_cost(GROUP_COUNT, group_rows, seed)
        status = format_status(many <= MAX_COST_RATIO * few)
        rows.append([label, f"{few:.0f}", f"{many:.0f}", f"{many / few:.2f}", MAX_COST_RATIO, status])
    title = f"Nanoseconds for each program and row, with {MANY_GROUPS:,} groups of {GROUP_ROWS} rows"
    print_table(title, [f"against {GROUP_COUNT} groups", "few", "many", "ratio", "target", ""], rows)


def main() -> None:
    parser = create_parser(__doc__)
    choices = [*SUITES, "cost"]
    parser.add_argument("--parts", nargs="+", choices=choices, default=choices, help="what to measure")
    parser.add_argument("--seconds", type=float, default=10, help="the budget of each search")
    parser.add_argument("--evaluations", type=int, help="a budget in programs, which replaces --seconds")
    add_search_options(parser)
    arguments, rows = parser.parse_args(), []
    gramgp.evolve(
        gramgp.parse(GRAMMAR), sample_law(TUNING_LAWS[0], 2, 9, 0, NOISE), generations=2, seed=0
    )  # compiles
    for name in filter(SUITES.__contains__, arguments.parts):
        outcomes = map_on_cores(partial(recover_law, arguments), SUITES[name], arguments.processes)
        status = format_status(np.mean(outcomes) >= TARGET_SHARE)
        rows.append([name, f"{sum(outcomes)} of {len(outcomes)}", f"{TARGET_SHARE:.0%}", status])
    if rows:
        title = f"Laws with two parameters for each of {GROUP_COUNT} groups, {NOISE:.0%} noise"
        print_table(
            f"{title}, {format_settings(arguments.settings)}", ["laws", "recovered", "target", ""], rows
        )
    if "cost" in arguments.parts:
        use_one_core()
        print_costs(arguments.seed)


if __name__ == "__main__":
    main()
