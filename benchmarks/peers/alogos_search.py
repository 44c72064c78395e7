"""alogos's grammar-guided GP with a trivial fitness. It runs in a separate interpreter, and prints JSON.

It is configured for speed: its fastest selections, no mutation, and its slow initialization is not timed.
"""

import json
import random
import sys
import time
from statistics import fmean

import alogos

BNF = """
<e> ::= (<e><op><e>) | -<e> | <v>
<op> ::= + | - | *
<v> ::= x | y
"""


def main(population: int, generations: int, length: int, seed: int) -> None:
    lengths = []

    def compute_fitness(text: str) -> float:
        lengths.append(len(text))
        return abs(len(text) - length) + random.random()

    random.seed(seed)
    search = alogos.EvolutionaryAlgorithm(
        alogos.Grammar(bnf_text=BNF),
        compute_fitness,
        "min",
        system="cfggpst",
        population_size=population,
        offspring_size=population,
        max_generations=generations + 1,
        init_pop_size=population,
        max_nodes=400,
        parent_selection_operator="uniform",
        survivor_selection_operator="truncation",
        mutation_operator=None,
    )
    search.step()
    lengths.clear()
    start_time = time.perf_counter()
    search.run()
    seconds = time.perf_counter() - start_time
    print(json.dumps([population * generations, seconds, fmean(lengths), len(lengths)]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
