"""Enforces `require` statements: sample points refute a program cheaply, and only a proof accepts it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from gramgp.compiler.analysis import subdivision
from gramgp.compiler.analysis.enclosures import ALWAYS, NEVER
from gramgp.compiler.analysis.subdivision import HIGH, LOW, MISSING, NO_COLUMN, Goal
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import Population, take_programs
from gramgp.compiler.vm.interpreter_codegen import MAX_BLOCK_WIDTH, get_shared_interpreter
from gramgp.dsl.ast.requirements import InputUse, Monotonicity, OutputBounds, Requirement
from gramgp.runtime.constraints.constraint import Constraint
from gramgp.runtime.constraints.input_box import build_input_box
from gramgp.runtime.data.block_executor import BlockExecutor
from gramgp.runtime.data.dataset import Dataset
from gramgp.support.errors import GramgpError

POINT_COUNT = MAX_BLOCK_WIDTH
# The instructions that one proof may analyse; those for a program that would replace another on a front; and
# those for a program that cannot reach it.
PROOF_BUDGET, RECORD_PROOF_BUDGET, DOMINATED_PROOF_BUDGET = 20_000, 5000, 700
MIN_STEP = 1e-6  # between two points that test monotonicity, as a share of the input's range
ROUNDING_TOLERANCE = 1e-10  # a smaller share of the output's magnitude is not a change


class Prover:
    """Runs and analyses the programs of one grammar over the box of its inputs, in double precision."""

    def __init__(self, grammar: CompiledGrammar, train: Dataset | None) -> None:
        self._grammar, interpreter = grammar, get_shared_interpreter(grammar.operators)
        self._executor = BlockExecutor(grammar, np.float64, interpreter=interpreter)
        self.box = box = build_input_box(self._executor, train)
        self._workspace = subdivision.create_proof_workspace(self._executor.vm, box.bounds, box.is_discrete)
        self.rng = np.random.default_rng(0)  # so that a verdict depends on the program alone

    def pack_points(self, points: Array) -> Array:
        """Return [column, point] values as the interpreter's blocks."""
        return self._executor.interleave_columns(dict(enumerate(points)), points.shape[1])

    def compute_outputs(self, programs: Population, blocks: Array) -> Array:
        return self._executor.run_programs(programs, blocks)

    def prove_goal(self, goal: Goal, programs: Population, budgets: Array, is_valid: Array) -> None:
        """Clear `is_valid[program]` unless `goal` is proved within `budgets[program]` instructions."""
        tables, vm = self._grammar.tables, self._executor.vm
        subdivision.prove_programs(tables, vm, self._workspace, goal, programs, budgets, is_valid)

    def enclose_outputs(self, programs: Population, points: Array) -> Array:
        """Return bounds, as [program, 2], on each program's exact output at `points[:, program]`."""
        boxes, bounds = np.zeros((*points.T.shape, 4)), np.empty((points.shape[1], 2))
        boxes[..., LOW] = boxes[..., HIGH] = np.nan_to_num(points.T)
        boxes[..., MISSING] = np.where(np.isnan(points.T), ALWAYS, NEVER)
        tables, vm = self._grammar.tables, self._executor.vm
        subdivision.enclose_outputs(tables, vm, self._workspace, programs, boxes, bounds)
        return bounds


class _Check(ABC):
    """Verifies one requirement: by sample points, and then by a proof of each of `goals`."""

    def __init__(self, prover: Prover, goals: list[Goal]) -> None:
        self.prover, self.goals = prover, goals

    @abstractmethod
    def test_samples(self, programs: Population) -> Array:
        """Return whether each program passes on the sample points."""


class _BoundsCheck(_Check):
    def __init__(self, prover: Prover, requirement: OutputBounds) -> None:
        goals = Goal(NO_COLUMN, 1.0, requirement.low), Goal(NO_COLUMN, -1.0, -requirement.high)
        super().__init__(prover, [goal for goal in goals if goal.limit > -math.inf])
        self._bounds = requirement
        self._blocks = prover.pack_points(prover.box.draw_points(POINT_COUNT, prover.rng))

    def test_samples(self, programs: Population) -> Array:
        outputs = self.prover.compute_outputs(programs, self._blocks)
        return np.asarray(~((outputs < self._bounds.low) | (outputs > self._bounds.high)).any(axis=1))


class _MonotonicityCheck(_Check):
    """Its sample points are pairs, of which the second is higher in `column` and equal in the others."""

    def __init__(self, prover: Prover, column: int, is_increasing: bool) -> None:
        self._sign, count = 1.0 if is_increasing else -1.0, POINT_COUNT // 2
        super().__init__(prover, [Goal(column, self._sign, 0.0)])
        points = np.tile(prover.box.draw_points(count, prover.rng), 2)
        low, high = prover.box.bounds[column, [LOW, HIGH]]
        steps = (high - low) * MIN_STEP ** (prover.rng.random(count) ** 2)
        steps = np.ceil(steps) if prover.box.is_discrete[column] else steps
        starts = np.fmin(points[column, :count], high - steps)
        points[column] = np.append(starts, starts + steps).clip(low, high)
        self._blocks = prover.pack_points(points)

    def test_samples(self, programs: Population) -> Array:
        outputs = self.prover.compute_outputs(programs, self._blocks)
        lower, upper = outputs[:, : POINT_COUNT // 2], outputs[:, POINT_COUNT // 2 :]
        tolerances = ROUNDING_TOLERANCE * np.fmax.reduce(np.abs(outputs), axis=1, keepdims=True)
        return np.asarray(~(self._sign * (lower - upper) > tolerances).any(axis=1))


class _UseCheck(_Check):
    """Proves dependence on `column` by a witness: two points that differ only in it, and in the output."""

    def __init__(self, prover: Prover, column: int) -> None:
        super().__init__(prover, [])
        self._points = prover.box.draw_points(2 * POINT_COUNT, prover.rng).repeat(2, axis=1)
        self._points[column, 1::2] = prover.rng.permutation(self._points[column, ::2])
        self._blocks = prover.pack_points(self._points)

    def test_samples(self, programs: Population) -> Array:
        outputs = self.prover.compute_outputs(programs, self._blocks)
        changes = np.abs(outputs[:, ::2] - outputs[:, 1::2])
        changes[~(changes > ROUNDING_TOLERANCE * np.abs(outputs[:, ::2])) | np.isinf(changes)] = 0
        witnesses = 2 * changes.argmax(axis=1)
        first, second = (
            self.prover.enclose_outputs(programs, self._points[:, witnesses + i]) for i in (0, 1)
        )
        is_disjoint = (first[:, HIGH] < second[:, LOW]) | (second[:, HIGH] < first[:, LOW])
        return np.asarray(is_disjoint & changes.any(axis=1))


class RequirementConstraint(Constraint):
    """Rejects a program unless all of its problem's requirements are proved over `box`."""

    def __init__(self, grammar: CompiledGrammar, train: Dataset | None) -> None:
        """`train` gives the ranges that are not declared. Raises GramgpError if one is unknown."""
        self._prover = Prover(grammar, train)
        self.box, self._checks = self._prover.box, dict(self._create_checks(grammar))

    def _create_checks(self, grammar: CompiledGrammar) -> Iterator[tuple[Requirement, _Check]]:
        columns = grammar.lowering.columns
        for requirement in grammar.problem.requirements:
            match requirement:
                case OutputBounds():
                    yield requirement, _BoundsCheck(self._prover, requirement)
                case Monotonicity(name, is_increasing) if name in columns:  # or no program can read it
                    yield requirement, _MonotonicityCheck(self._prover, columns[name], is_increasing)
                case InputUse(name):
                    if name not in columns:
                        raise GramgpError(
                            f"`require uses {name}` cannot hold: no alternative reads its value"
                        )
                    yield requirement, _UseCheck(self._prover, columns[name])

    def find_violations(self, population: Population, indices: Array, records: Array | None = None) -> Array:
        if not len(indices):
            return np.zeros(0, np.bool_)
        programs = take_programs(population, indices)
        budgets = np.full(len(indices), PROOF_BUDGET)
        if records is not None:
            budgets[records[programs.sizes] < np.inf] = RECORD_PROOF_BUDGET
            budgets[programs.losses >= records[programs.sizes]] = DOMINATED_PROOF_BUDGET
        return ~self._verify_programs(programs, list(self._checks.values()), budgets)

    def list_failures(self, programs: Population) -> list[Requirement]:
        """Return each requirement that is not proved for all of `programs`."""
        budgets = np.full(len(programs.sizes), PROOF_BUDGET)
        return [
            requirement
            for requirement, check in self._checks.items()
            if not self._verify_programs(programs, [check], budgets).all()
        ]

    def _verify_programs(self, programs: Population, checks: list[_Check], budgets: Array) -> Array:
        """Return whether each program passes all `checks`. The sample points of all precede any proof."""
        is_valid = np.ones(len(budgets), np.bool_)
        with np.errstate(all="ignore"):
            for check in checks:
                if len(valid := np.flatnonzero(is_valid)):
                    remaining = programs if is_valid.all() else take_programs(programs, valid)
                    is_valid[valid] = check.test_samples(remaining)
        for goal in [*check.goals for check in checks]:
            self._prover.prove_goal(goal, programs, budgets, is_valid)
        return is_valid
