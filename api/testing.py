"""A Hypothesis strategy for a grammar's programs, with which users test their fitness and functions."""

from typing import Any

lazy from hypothesis.strategies import SearchStrategy

from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.config.settings import read_setting
from gramgp.loading import PathArgument, load
from gramgp.programs import compile_problem
from gramgp.runtime.model.program import Program
from gramgp.support.optional_dependencies import import_optional
lazy from gramgp.checking.hypothesis_strategies import build_program_strategy

__all__ = ["programs"]
import_optional("hypothesis", "testing")


def programs(
    problem: Problem | PathArgument,
    *,
    data: Any = None,
    max_depth: int | None = None,
    max_size: int | None = None,
    trust: bool = False,
) -> SearchStrategy[Program]:
    """Return a strategy for the programs that a run could generate. It shrinks towards small programs.

    `problem` is a `Problem`, a path or the name of a bundled problem. The table `data` provides the inputs
    and the values of `split()` and `label()`. `max_depth` and `max_size` default to the problem's. `trust`
    is needed only if those terminals draw from a target formula that calls Python.
    """
    loaded = problem if isinstance(problem, Problem) else load(problem, data)
    arguments = {"max_depth": max_depth, "max_size": max_size}
    limits = {name: read_setting(name, value) for name, value in arguments.items() if value is not None}
    return build_program_strategy(compile_problem(loaded, data, trust, **limits))
