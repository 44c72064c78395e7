"""A small search of each kind, and the parts of a result that must not depend on how it is executed."""

import numpy as np

import gramgp
from gramgp.dsl.printing.problem_printer import print_problem

_X = np.linspace(0.5, 3, 300)
_Z = np.cos(7 * _X)
TABLE = {"x": _X, "z": _Z, "y": np.exp(_X) / (2 + _Z), "kind": np.where(np.sin(9 * _X) > _Z, "up", "down")}
FORMULAS = gramgp.parse("input x, z: real\ntarget y: real\nE -> E + E | E * E | E / E | x | z | const()")
RULES = gramgp.parse("input x, z: real\ntarget kind: category\nT -> if(split(), T, T) | label()")
SUMS = gramgp.parse("input x: real\nE -> E + E | E * E | x | const(0, 2) | integer(1, 3)")
STRINGS = gramgp.parse('S -> C | "{C}{S}"\nC -> "a" | "b" | "{integer(0, 9)}"')
GENETIC_FORMULAS = {"problem": FORMULAS, "data": TABLE, "bias": "hindsight"}
LEARNING_SETTINGS = {"bias": "weighted", "replacement": 0.1}


def compute_case_errors(program):
    return [round(abs(program(x) - 2**x), 1) for x in range(5)]


def noisy_fitness(program, seed):
    return abs(len(str(program)) - 9) - str(program).count("7") + seed % 100 / 50


def compute_mapping(program, seed):
    return {"error": noisy_fitness(program, seed), "digits": list(map(str(program).count, "37"))}


SEARCHES = {
    "bits": {"problem": "mux11", "population": 60, **LEARNING_SETTINGS},
    "votes": {"problem": "zhang_noisy", "population": 30, "track_vote": True},
    "formulas": {**GENETIC_FORMULAS, "population": 12, "holdout": 0.2, "scouting": 0.9},
    "untuned": {**GENETIC_FORMULAS, "population": 20, "tuning": 0, "selection": "lexicase"},
    "rules": {"problem": RULES, "data": TABLE, "population": 20, "experts": 3, **LEARNING_SETTINGS},
    "screened": {"problem": RULES, "data": TABLE, "population": 20, "bias": "semantic", "sample": 200},
    "custom": {
        "problem": SUMS,
        "fitness": compute_case_errors,
        "population": 12,
        "tuning": 1,
        "scouting": 0.9,
        "bias": "refine",
    },
    "noisy": {"problem": STRINGS, "fitness": noisy_fitness, "population": 12, **LEARNING_SETTINGS},
    "mapping": {
        "problem": STRINGS,
        "fitness": compute_mapping,
        "maximize": ["digits"],
        "population": 12,
        **LEARNING_SETTINGS,
    },
}


def run_search(kind, **overrides):
    """Run the search `kind` of `SEARCHES`, with `overrides` as further arguments of `evolve`."""
    return gramgp.evolve(**{"seed": 3, "generations": 12, "stop_at": None} | SEARCHES[kind] | overrides)


def summarize_result(result):
    """Return everything in `result` that a seed determines."""
    return {
        "programs": [
            (str(program), program.objectives, program.test_loss) for program in (result.best, *result.front)
        ],
        "model": (list(map(str, result.model.experts)), result.model.weights),
        "grammar": print_problem(result.grammar),
        "history": [row._replace(seconds=0) for row in result.history],
        "counts": (result.generations, result.evaluations, result.stop_reason),
    }
