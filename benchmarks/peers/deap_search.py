"""DEAP's set-up. On a multiplexer, all cases are packed into the bits of one Python integer."""

import operator
import random
import time
from collections.abc import Callable
from statistics import fmean
from typing import Any, NamedTuple

from deap import algorithms, base, creator, gp, tools

TOURNAMENT, CROSSOVER, MUTATION = 7, 0.9, 0.1
MAX_HEIGHT, INITIAL_HEIGHTS, MUTANT_HEIGHT = 8, (2, 4), 2

creator.create("Errors", base.Fitness, weights=(-1.0,))
creator.create("Individual", gp.PrimitiveTree, fitness=creator.Errors)


class SearchStatistics(NamedTuple):
    """The work that one search did, and whether it found a solution."""

    program_count: int  # members of all the generations, unchanged copies included
    seconds: float
    mean_size: float
    is_solved: bool


def evolve_multiplexer(
    address_bits: int, population: int, generations: int, seed: int, stops_when_solved: bool = False
) -> SearchStatistics:
    """Run DEAP. With `stops_when_solved`, the time and the program count end at the first solution."""
    toolbox = _create_multiplexer_toolbox(address_bits)
    random.seed(seed)
    start_time = time.perf_counter()
    members = [creator.Individual(toolbox.grow()) for _ in range(population)]
    statistics = tools.Statistics()
    statistics.register("size", lambda members: fmean(map(len, members)))
    statistics.register("errors", lambda members: min(member.fitness.values[0] for member in members))
    statistics.register("seconds", lambda _: time.perf_counter() - start_time)
    _, log = algorithms.eaSimple(
        members, toolbox, CROSSOVER, MUTATION, generations, statistics, verbose=False
    )
    errors = log.select("errors")
    rows = log[: errors.index(0) + 1] if stops_when_solved and 0 in errors else list(log)
    return SearchStatistics(
        population * len(rows), rows[-1]["seconds"], fmean(log.select("size")), 0 in errors
    )


def _create_multiplexer_toolbox(address_bits: int) -> Any:
    """Return a DEAP toolbox for the multiplexer with `address_bits`, with a bit-parallel fitness."""
    input_count = address_bits + 2**address_bits
    cases = range(2**input_count)
    all_ones = (1 << len(cases)) - 1
    columns = {f"ARG{bit}": sum((case >> bit & 1) << case for case in cases) for bit in range(input_count)}
    target = sum((case >> (address_bits + case % 2**address_bits) & 1) << case for case in cases)

    primitives = gp.PrimitiveSet("multiplexer", input_count)
    primitives.addPrimitive(operator.and_, 2)
    primitives.addPrimitive(operator.or_, 2)
    primitives.addPrimitive(lambda a: a ^ all_ones, 1, name="not_")
    primitives.addPrimitive(lambda test, yes, no: no ^ (test & (yes ^ no)), 3, name="if_")
    functions = primitives.context

    def count_errors(tree: Any) -> tuple[int]:
        """Evaluate `tree` on a stack, which is faster than `gp.compile`."""
        stack: list[int] = []
        push, pop = stack.append, stack.pop
        for node in reversed(tree):
            if not (arity := node.arity):
                push(columns[node.name])
            elif arity == 1:
                push(functions[node.name](pop()))
            elif arity == 2:
                push(functions[node.name](pop(), pop()))
            else:
                push(functions[node.name](pop(), pop(), pop()))
        return ((pop() ^ target).bit_count(),)

    return create_toolbox(primitives, count_errors)


def create_toolbox(primitives: Any, evaluate: Callable[[Any], tuple[float]]) -> Any:
    """Return a toolbox with tournament selection, subtree crossover and mutation, and a height limit."""
    toolbox = base.Toolbox()
    toolbox.register("grow", gp.genHalfAndHalf, primitives, *INITIAL_HEIGHTS)
    toolbox.register("regrow", gp.genGrow, min_=0, max_=MUTANT_HEIGHT)
    toolbox.register("evaluate", evaluate)
    toolbox.register("select", tools.selTournament, tournsize=TOURNAMENT)
    toolbox.register("mate", gp.cxOnePoint)
    toolbox.register("mutate", gp.mutUniform, expr=toolbox.regrow, pset=primitives)
    for variation in ("mate", "mutate"):
        toolbox.decorate(variation, gp.staticLimit(operator.attrgetter("height"), MAX_HEIGHT))
    return toolbox
