"""Evaluators that run programs on the compiled interpreter, each with the kernel for its kind of loss."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from functools import partial
from typing import Self

import numpy as np
from attrs import evolve

from gramgp.compiler.analysis.autodiff import allocate_autodiff_workspace, include_adjoint_operators
from gramgp.compiler.analysis.interval_arithmetic import create_interval_workspace
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import Population, Tree, build_population
from gramgp.compiler.ir.production_tables import REAL_VALUE
from gramgp.compiler.operators.semantics import PARTIAL_OPERATORS
from gramgp.compiler.vm.bit_interpreter import choose_word_width, create_bit_interpreter
from gramgp.compiler.vm.interpreter_codegen import MAX_BLOCK_WIDTH, get_interpreter, get_shared_interpreter
from gramgp.dsl.config.settings import Settings, is_regression_loss
from gramgp.dsl.types import Type
from gramgp.dsl.units.conversion import get_output_unit, get_si_range
from gramgp.runtime.data.block_executor import WORD_DTYPE, BlockExecutor, pack_bits
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness import classification_kernel
from gramgp.runtime.fitness.boolean_kernel import RacingState, count_boolean_errors
from gramgp.runtime.fitness.evaluator import EvaluationOptions, EvaluationResult, FitnessEvaluator
from gramgp.runtime.fitness.function_losses.packing import get_loss_requirements, pack_loss_spec
from gramgp.runtime.fitness.generalization.extrapolation import ExtrapolationPenalty
from gramgp.runtime.fitness.generalization.leave_one_out import (
    LeaveOneOutEstimate,
    estimate_leave_one_out,
    evaluate_perturbed_trees,
)
from gramgp.runtime.fitness.losses import (
    SQUARED_LOSSES,
    compute_pointwise_errors,
    compute_residual_weights,
    compute_row_weights,
)
from gramgp.runtime.fitness.thread_scheduler import ChunkScheduler, RangeTask
from gramgp.runtime.optimization import constant_fitting, loss_kernels, program_fit
from gramgp.runtime.optimization.loss_kernels import ABSOLUTE, MISMATCH, SQUARED, LossSpec
from gramgp.runtime.selection.lexicase import MAX_LEXICASE_WORDS, compute_lexicase_failures

LOSS_CUTOFF_FACTOR = 1.5  # constant fitting abandons a program that cannot reach this multiple of its cutoff
MAX_CACHED_ESTIMATES = 128
DIMENSION_NATS = 4  # describe the dimension of a `[?]` constant
FIRST_DIMENSION_CHARGE = 0.01  # the share of the loss that a formula must save to have any such constant
RANGE_MARGIN = 0.1  # the fraction of an input's observed range by which the pole check extends it


class NativeEvaluator(FitnessEvaluator):
    """Runs a kernel over chunks of a population, on up to `jobs` threads.

    `blocks` holds the dataset as `executor` packs it. Each further thread uses a clone of the evaluator,
    which shares the blocks and has separate scratch buffers.
    """

    executor: BlockExecutor
    blocks: Array

    def __init__(self, grammar: CompiledGrammar, dataset: Dataset, settings: Settings) -> None:
        super().__init__(grammar, dataset, settings)
        self._scheduler = ChunkScheduler(settings.thread_count)
        self._clones: list[Self] = []
        self._no_cutoffs = np.full(settings.max_size + 1, np.inf)

    def _clone(self) -> Self:
        """Return a copy with separate scratch buffers, for another thread."""
        clone = copy(self)
        clone.executor = self.executor.clone()
        return clone

    def _list_thread_evaluators(self, program_count: int) -> list[Self]:
        """Return this evaluator, and a clone for each further thread that `program_count` programs merit."""
        clone_count = self._scheduler.choose_thread_count(program_count) - 1
        while len(self._clones) < clone_count:
            self._clones.append(self._clone())
        return [self, *self._clones[:clone_count]]

    def _build_result(self, population: Population, evaluated_count: int) -> EvaluationResult:
        """Give the programs from `evaluated_count` on an infinite loss, and return the result."""
        population.losses[evaluated_count:] = np.inf
        return EvaluationResult(evaluated_count, partial(self._compute_failures, population))

    def _compute_failures(self, population: Population, key: int) -> Array:
        """Return the lexicase bit matrix of `population` on the `MAX_BLOCK_WIDTH` rows that `key` selects."""
        first = MAX_BLOCK_WIDTH * (key % -(-len(self.dataset) // MAX_BLOCK_WIDTH))
        target = self.dataset.target.values[first : first + MAX_BLOCK_WIDTH]
        blocks = self.blocks[first // self.executor.width : (first + MAX_BLOCK_WIDTH) // self.executor.width]
        outputs = self.executor.run_programs(population, blocks)[:, : len(target)]
        if is_regression_loss(self.settings.loss):
            errors = compute_pointwise_errors(self.settings.loss, outputs, target)
            failures = compute_lexicase_failures(errors)
        else:
            failures = outputs != target
        return pack_bits(failures | np.isinf(population.losses)[:, None])

    def compute_outputs(self, population: Population, dataset: Dataset) -> Array:
        return self.executor.compute_outputs(population, dataset.inputs, len(dataset))

    def close(self) -> None:
        self._scheduler.close()


class BooleanEvaluator(NativeEvaluator):
    """Counts the errors of Boolean programs, with one row in each bit of a word."""

    def __init__(self, grammar: CompiledGrammar, dataset: Dataset, settings: Settings) -> None:
        super().__init__(grammar, dataset, settings)
        self.executor = BlockExecutor(grammar, WORD_DTYPE, choose_word_width(len(dataset)))
        self.blocks = self.executor.pack_blocks(dataset.inputs, len(dataset), dataset.target.values)
        uses_lexicase = settings.selection in ("lexicase", "auto")
        self._failure_words = min(-(-len(dataset) // 64), MAX_LEXICASE_WORDS) if uses_lexicase else 0
        self._interpreter = create_bit_interpreter(grammar, self.executor.width)

    def _clone(self) -> Self:
        clone = super()._clone()
        clone._interpreter = create_bit_interpreter(self.grammar, self.executor.width)
        return clone

    def evaluate(self, population: Population, options: EvaluationOptions) -> EvaluationResult:
        """Write each program's error count to `population.losses`, and record its failed cases as bits."""
        cutoffs = self._no_cutoffs if options.cutoffs is None else options.cutoffs
        failures = np.zeros((count := len(population.sizes), self._failure_words), np.uint64)
        race = RacingState(self.blocks, len(self.dataset), MAX_LEXICASE_WORDS, cutoffs, failures)
        if len(self._interpreter.productions) < len(self.grammar.bodies):  # the grammar has learnt
            self._interpreter, self._clones = create_bit_interpreter(self.grammar, self.executor.width), []
        kernels = [
            partial(count_boolean_errors, evaluator._interpreter, race, population)
            for evaluator in self._list_thread_evaluators(count)
        ]
        count = self._scheduler.run_chunks(count, kernels, options.has_time)
        population.losses[count:] = np.inf
        return EvaluationResult(count, lambda _: failures)


class ClassificationEvaluator(NativeEvaluator):
    """Counts the classes in each leaf of a rule, to fit its labels or compute a loss on probabilities."""

    def __init__(self, grammar: CompiledGrammar, dataset: Dataset, settings: Settings) -> None:
        super().__init__(grammar, dataset, settings)
        self.executor = BlockExecutor(grammar, f"float{settings.precision}")
        weights = compute_row_weights(settings.loss, dataset)
        self.blocks = self.executor.pack_blocks(dataset.inputs, len(dataset), dataset.target.values, weights)
        self._leaves = classification_kernel.create_leaf_workspace(grammar, dataset, settings, self.blocks)

    def _clone(self) -> Self:
        clone = super()._clone()
        clone._leaves = deepcopy(self._leaves._replace(blocks=np.empty(0)))._replace(blocks=self.blocks)
        return clone

    def evaluate(self, population: Population, options: EvaluationOptions) -> EvaluationResult:
        count, kernel = len(population.sizes), classification_kernel.compute_classification_losses
        kernels = [
            partial(kernel, self.grammar.tables, evaluator.executor.vm, evaluator._leaves, population)
            for evaluator in self._list_thread_evaluators(count)
        ]
        with self._enforce_constraints(population):
            count = self._scheduler.run_chunks(count, kernels, options.has_time)
        return self._build_result(population, count)


class PointwiseEvaluator(NativeEvaluator):
    """Sums a weighted error over the rows, and adds an extrapolation penalty if `recommend = description`."""

    def __init__(
        self, grammar: CompiledGrammar, dataset: Dataset, settings: Settings, domain: Dataset | None
    ) -> None:
        """A program that may have a pole within the input ranges of any `domain` gets an infinite loss."""
        super().__init__(grammar, dataset, settings)
        takes_log = settings.loss == "log_mse"
        self._operators = grammar.operators | {"log"} if takes_log else grammar.operators
        self._loss_needs = get_loss_requirements(self.scale)
        self.executor = self._create_executor()
        can_have_poles = not PARTIAL_OPERATORS.isdisjoint(self._operators)
        self.avoids_poles = can_have_poles and domain is not None
        self._allows_poles = can_have_poles and domain is None
        intervals = self._create_intervals(domain) if domain and can_have_poles else np.zeros((0, 2))
        self.loss_spec = self._pack_loss_spec(intervals)
        self.blocks = self.loss_spec.blocks
        self._estimates: dict[bytes, LeaveOneOutEstimate] = {}  # by a tree's nodes and values
        self._extrapolation = None
        is_penalized = settings.recommend == "description" and is_regression_loss(settings.loss)
        if is_penalized and dataset.inputs and 0 < self.constant_loss < np.inf:
            self._extrapolation = self._create_extrapolation_penalty()

    def _pack_loss_spec(self, intervals: Array) -> LossSpec:
        """Return the loss with the rows of the dataset, as `executor` packs them."""
        if self.scale:
            return pack_loss_spec(self.scale, self.executor, intervals)
        loss, dataset = self.settings.loss, self.dataset
        target = np.log(dataset.target.values) if loss == "log_mse" else dataset.target.values
        weights = compute_residual_weights(loss, dataset)
        blocks = self.executor.pack_blocks(dataset.inputs, len(dataset), target, weights)
        error_kind = (dict.fromkeys(SQUARED_LOSSES, SQUARED) | {"mae": ABSOLUTE}).get(loss, MISMATCH)
        return LossSpec(blocks, error_kind, loss == "log_mse", intervals)

    def _create_extrapolation_penalty(self) -> ExtrapolationPenalty:
        """Return the penalty. A `fn` loss is on the scale of a variance, so its penalty is that of `mse`."""
        spec, rows, min_output = self.loss_spec, self.dataset, -np.inf
        if self.scale:
            spec, min_output = (
                spec._replace(error_kind=SQUARED, function=None),
                self.scale.calibration.min_prediction,
            )
            rows = evolve(rows, target=Column(Type.REAL, self.scale.optima))
        is_relative = self.settings.loss == "relative_mse"
        return ExtrapolationPenalty(self.executor, spec, rows, self.constant_loss, is_relative, min_output)

    def _create_executor(self) -> BlockExecutor:
        dtype = f"float{self.settings.precision}"
        operators, step_count, column_count = self._loss_needs
        return BlockExecutor(
            self.grammar, dtype, 0, get_interpreter(self._operators | operators), 1, step_count, column_count
        )

    def _create_intervals(self, domain: Dataset) -> Array:
        """Return the workspace of the pole check, holding the range of each input of `domain`."""
        columns, ranges = self.grammar.lowering.columns, {}
        for variable in self.grammar.problem.inputs:
            if variable.name in columns:
                values = self.executor.encode_column(domain.inputs[variable.name])
                ranges[columns[variable.name]] = compute_input_range(values, get_si_range(variable))
        return create_interval_workspace(self.executor.vm, ranges)

    def _clone(self) -> Self:
        clone = super()._clone()
        clone.loss_spec = self.loss_spec._replace(intervals=self.loss_spec.intervals.copy())
        return clone

    def _bind_kernel(self, population: Population, cutoffs: Array, request: EvaluationOptions) -> RangeTask:
        """Return a function of `(start, end)` that fills in the NaN losses in that range of `population`."""
        vm, tile = self.executor.vm, self.executor.tile_lanes // self.executor.width
        kernel, sums = loss_kernels.compute_pointwise_losses, np.zeros(len(population.sizes))
        return partial(kernel, self.grammar.tables, vm, self.loss_spec, tile, sums, population)

    def evaluate(self, population: Population, options: EvaluationOptions) -> EvaluationResult:
        """Write each program's loss, with any extrapolation penalty, to `population.losses`."""
        with self._wrap_kernels(population, options) as kernels:
            count = self._scheduler.run_chunks(len(population.sizes), kernels, options.has_time)
        return self._build_result(population, count)

    @contextmanager
    def _wrap_kernels(self, population: Population, options: EvaluationOptions) -> Iterator[list[RangeTask]]:
        """Yield each thread's kernel for the new programs, and then apply constraints and penalties."""
        losses, is_new = population.losses, np.isnan(population.losses)
        cutoffs = self._no_cutoffs if options.cutoffs is None else options.cutoffs * LOSS_CUTOFF_FACTOR
        clones = self._list_thread_evaluators(len(losses))
        kernel_cutoffs = self.scale.restore_excess(cutoffs) if self.scale else cutoffs
        kernels = [clone._bind_kernel(population, kernel_cutoffs, options) for clone in clones]
        records = cutoffs if options.records is None else options.records
        with self._enforce_constraints(population, records):
            with self._convert_new_losses(population):
                yield kernels
            if self.requirements and options.records is not None:  # the caller discards these anyway
                losses[is_new & (losses >= cutoffs[population.sizes])] = np.inf
        if penalty := self._extrapolation:
            # A program above its cutoff cannot enter the archive, with or without a penalty.
            new = np.flatnonzero(
                is_new & (losses < cutoffs[population.sizes]) & (losses > self.exact_fit_loss)
            )
            penalty.bind_kernel(self._allows_poles)(population, new, losses[new], out := np.empty(len(new)))
            losses[new] += out
        if self.dimensions:
            new = np.flatnonzero(is_new & (losses < np.inf) & (losses > self.exact_fit_loss))
            losses[new] *= 1 + self._compute_dimension_charges(population, new)

    def measure_losses(self, population: Population) -> None:
        kernel = PointwiseEvaluator._bind_kernel(self, population, self._no_cutoffs, EvaluationOptions())
        with self._enforce_constraints(population), self._convert_new_losses(population):
            kernel(0, len(population.sizes))

    @contextmanager
    def _convert_new_losses(self, population: Population) -> Iterator[None]:
        """Wrap a kernel that fills in NaN losses, and convert its results to any `scale`."""
        is_new = np.isnan(population.losses) if self.scale else None
        yield
        if self.scale:
            population.losses[is_new] = self.scale.convert_excess(population.losses[is_new])

    def compute_penalty(self, tree: Tree, loss: float) -> float:
        if not self.exact_fit_loss < loss < np.inf:
            return 0.0
        population, indices, out = build_population([tree]), np.arange(1), np.zeros(1)
        if self._extrapolation:
            self._extrapolation.bind_kernel(self._allows_poles)(population, indices, np.array([loss]), out)
        return float(out[0] + (loss + out[0]) * self._compute_dimension_charges(population, indices)[0])

    def _compute_dimension_charges(self, population: Population, indices: Array) -> Array:
        """Return the share by which the description of its constants' dimensions raises each loss."""
        if not self.dimensions or self.settings.recommend != "description":
            return np.zeros(len(indices))
        counts = self.dimensions.count_dimensional_constants(population, indices)
        return np.asarray(
            2 * DIMENSION_NATS * counts / len(self.dataset) + FIRST_DIMENSION_CHARGE * (counts > 0)
        )

    def cross_validate(self, tree: Tree) -> LeaveOneOutEstimate:
        if (key := tree.nodes.tobytes() + tree.values.tobytes()) not in self._estimates:
            if len(self._estimates) == MAX_CACHED_ESTIMATES:
                self._estimates.clear()
            self._estimates[key] = estimate_leave_one_out(
                tree,
                self.find_constants(tree),
                self.dataset,
                self.settings.loss,
                self._run_in_float64,
                self.scale,
            )
        return self._estimates[key]

    def perturb_constants(self, tree: Tree, nodes: Array, step: float) -> tuple[Array, Array]:
        """Return the result of `evaluate_perturbed_trees` for the evaluator's rows and loss."""
        return evaluate_perturbed_trees(
            tree, nodes, step, self.dataset, self.settings.loss, self._run_in_float64
        )

    def _run_in_float64(self, population: Population) -> Array:
        """Return the [program, row] outputs on the dataset in double precision, whatever `precision` is."""
        if self.executor.dtype == np.float64:
            return self.executor.run_programs(population, self.blocks)[:, : len(self.dataset)]
        interpreter = get_shared_interpreter(self._operators)
        executor = BlockExecutor(self.grammar, np.float64, interpreter=interpreter)
        return executor.compute_outputs(population, self.dataset.inputs, len(self.dataset))


def compute_input_range(values: Array, declared: tuple[float, float] | None) -> tuple[float, float]:
    """Return the bounds of `values` and of the `declared` range.

    Without a declared range they are widened by `RANGE_MARGIN`, but at most halfway towards 0.
    """
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values), *(declared or ())], float)
    low, high = float(np.fmin.reduce(ends)), float(np.fmax.reduce(ends))
    margin = 0.0 if declared else RANGE_MARGIN * (high - low)
    lower = max(low - margin, low / 2) if low >= 0 else low - margin
    return lower, min(high + margin, high / 2) if high <= 0 else high + margin


class OptimizingEvaluator(PointwiseEvaluator):
    """Fits each program's real constants by Levenberg-Marquardt, and reports the loss that results."""

    fits_constants = True
    mutants_per_node = 2

    def _create_executor(self) -> BlockExecutor:
        dtype, factor = f"float{self.settings.precision}", program_fit.AUTODIFF_CODE_FACTOR
        operators, step_count, column_count = self._loss_needs
        interpreter = get_interpreter(
            include_adjoint_operators(self._operators) | operators, is_approximate=True
        )
        executor = BlockExecutor(self.grammar, dtype, 0, interpreter, factor, step_count, column_count)
        self._autodiff = allocate_autodiff_workspace(self._operators, executor.vm)
        self._conversion_length = len(get_output_unit(self.grammar.problem).steps_from_si)
        self._optimizer = program_fit.create_optimizer_workspace(executor.vm, self._conversion_length)
        return executor

    def _clone(self) -> Self:
        clone = super()._clone()
        clone._autodiff = deepcopy(self._autodiff)
        clone._optimizer = program_fit.create_optimizer_workspace(clone.executor.vm, self._conversion_length)
        return clone

    def _bind_kernel(self, population: Population, cutoffs: Array, request: EvaluationOptions) -> RangeTask:
        steps = self.settings.tuning
        options = program_fit.OptimizerOptions(steps, rescales=True, tolerance=1e-3, cutoffs=cutoffs)
        if request.warm_start_steps:
            options = options._replace(max_steps=request.warm_start_steps, rescales=False)
        if request.fits_to_convergence:
            options = options._replace(max_steps=max(steps, 30), rescales=False, tolerance=1e-6)
        workspaces = self.grammar.tables, self._autodiff, self.executor.vm, self.loss_spec, self._optimizer
        return partial(constant_fitting.fit_constants, *workspaces, options, population)

    def start_evaluation(self, population: Population, options: EvaluationOptions) -> Callable[[], object]:
        def run_stages() -> Iterator[None]:
            with self._wrap_kernels(population, options) as kernels:
                finish_tasks = self._scheduler.start_tasks(len(population.sizes), kernels)
                yield
                finish_tasks()

        next(stages := run_stages())
        return partial(next, stages, None)


def create_native_evaluator(
    grammar: CompiledGrammar, dataset: Dataset, settings: Settings, domain: Dataset | None = None
) -> NativeEvaluator:
    """Return the evaluator that suits `grammar` and `settings.loss` on `dataset`.

    A regression evaluator rejects programs that may have a pole within the input ranges of `domain`.
    """
    if grammar.lowering.bit_parallel:
        return BooleanEvaluator(grammar, dataset, settings)
    if classification_kernel.needs_leaf_counts(grammar, settings):
        return ClassificationEvaluator(grammar, dataset, settings)
    has_constants = (grammar.productions["value"] == REAL_VALUE).any()
    fits_constants = has_constants and settings.tuning and is_regression_loss(settings.loss)
    evaluator_class = OptimizingEvaluator if fits_constants else PointwiseEvaluator
    return evaluator_class(grammar, dataset, settings, None if dataset.class_count else domain)
