"""Zhang and Joung's experiments, which compare many votes on the same searches, and their claims."""

from collections.abc import Callable, Iterator
from itertools import chain, product
from typing import Literal, NamedTuple

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler.arrays import Array
from gramgp.loading import list_bundled_problems, load
from gramgp.metrics.run_statistics import Estimate, estimate_mean
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.training import fit_expert_weights, select_experts
from gramgp.runtime.ensemble.voting import combine_outputs
from gramgp.runtime.fitness.losses import compute_loss
from gramgp.runtime.search.context import SearchContext
from gramgp.training.bound_problem import BoundProblem, bind_data

RUN_COUNTS = {"zhang_noisy": 50, "zhang_sparse": 10}  # the paper's run count for each problem
SELECTIONS = ("tournament", "proportionate")  # the paper does not say which it used
EXPERT_COUNTS = (1, 5, 11, 21, 51, 101)
VOTING_RULES = ("naive", "additive", "multiplicative")
GAMMAS = (0.1, 0.5, 0.7, 0.9, 0.99)
GENERATIONS = range(0, 201, 5)  # the generations at which the votes are measured
EARLY, LAST = 10, GENERATIONS[-1]
EQUIVALENCE_MARGIN = 1.0  # percentage points of test error within which one predictor matches another
MIN_RUN_COUNT = 10  # with fewer runs, a bootstrap interval is far too narrow


class VotingConfig(NamedTuple):
    """The settings of a vote. `gamma` is None, meaning the default, unless the rule is multiplicative."""

    experts: int
    voting: str = "multiplicative"
    gamma: float | None = 0.9


def make_voting_config(experts: int, voting: str) -> VotingConfig:
    return VotingConfig(experts) if voting == "multiplicative" else VotingConfig(experts, voting, None)


BEST_PROGRAM, VOTE_OF_5, VOTE_OF_101 = make_voting_config(1, "naive"), VotingConfig(5), VotingConfig(101)
CONFIGS_BY_RULE = {rule: [make_voting_config(n, rule) for n in EXPERT_COUNTS] for rule in VOTING_RULES}
CONFIGS_BY_GAMMA = {f"{n} experts": [VotingConfig(n, gamma=gamma) for gamma in GAMMAS] for n in (5, 101)}
_CONFIGS_BY_COUNT = zip(*CONFIGS_BY_RULE.values(), strict=True)
VOTING_CONFIGS = tuple(dict.fromkeys(chain(*_CONFIGS_BY_COUNT, *CONFIGS_BY_GAMMA.values())))


class VotingMeasurement(NamedTuple):
    """The errors of one generation's votes, as percentages of the rows."""

    train_error: float  # of the fittest program
    test_errors: list[float]  # in the order of VOTING_CONFIGS
    weights: Array  # of the experts of VOTE_OF_5, the fittest first


@frozen(eq=False)
class ErrorCurves:
    """The measurements of one problem under one selection. Errors are percentages, as [run, measurement]."""

    problem: str
    selection: str
    train_errors: Array
    test_errors: dict[VotingConfig, Array]
    weights: Array  # [run, measurement, expert of VOTE_OF_5]

    @property
    def weight_percentages(self) -> Array:
        return np.asarray(100 * self.weights / self.weights.sum(axis=2, keepdims=True))

    def compute_gain(self, config: VotingConfig, baseline: VotingConfig = BEST_PROGRAM) -> Array:
        """Return by how many percentage points the test error of `config` is below that of `baseline`."""
        return self.test_errors[baseline] - self.test_errors[config]


def get_at_generation(values: Array, generation: int) -> Array:
    """Return each run's entry for `generation`, from `values` of shape [run, measurement, ...]."""
    return values[:, GENERATIONS.index(generation)]


def run_experiments(seed: int, runs: int | None, show_status: Callable[[str], None]) -> Iterator[ErrorCurves]:
    """Yield the curves of each problem and selection, over `runs` consecutive seeds or the paper's number."""
    for name, selection in product(RUN_COUNTS, SELECTIONS):
        problem, run_count = bind_data(load(list_bundled_problems()[name])), runs or RUN_COUNTS[name]
        measurements = []
        for index in range(run_count):
            show_status(f"{name}, {selection} selection: run {index + 1:,} of {run_count:,}")
            measurements.append(zip(*_measure_run(problem, selection, seed + index), strict=True))
        train_errors, test_errors, weights = map(np.array, zip(*measurements, strict=True))
        errors_by_config = dict(zip(VOTING_CONFIGS, np.moveaxis(test_errors, 2, 0), strict=True))
        yield ErrorCurves(name, selection, train_errors, errors_by_config, weights)


def _measure_run(problem: BoundProblem, selection: str, seed: int) -> Iterator[VotingMeasurement]:
    """Run one search, and yield a measurement at each of `GENERATIONS`."""
    with problem.create_run(seed, {"selection": selection}) as run:
        assert run.spec.test is not None
        rng = np.random.default_rng([seed, 2])
        for _ in run.iterate_generations():
            if run.context.budget.generation in GENERATIONS:
                yield measure_votes(run.context, run.spec.test, rng)


def measure_votes(search: SearchContext, test: Dataset, rng: np.random.Generator) -> VotingMeasurement:
    """Train and test each of `VOTING_CONFIGS` on the current population, all with the same order of rows."""
    train, deme = search.evaluator.dataset, search.main_deme
    pool_settings = evolve(search.settings, experts=max(EXPERT_COUNTS))
    experts, order = select_experts(deme.population, deme.fitness, pool_settings), rng.permutation(len(train))
    train_outputs, test_outputs = (search.evaluator.compute_outputs(experts, rows) for rows in (train, test))
    weights, errors = {}, []
    for config in VOTING_CONFIGS:
        settings, count = evolve(search.settings, **config._asdict()), config.experts
        _, weights[config] = fit_expert_weights(train_outputs[:count], train, settings, order)
        predictions = combine_outputs(test_outputs[:count], weights[config].relative, test.class_count)
        errors.append(100 * compute_loss("errors", predictions, test) / len(test))
    return VotingMeasurement(100 * experts.losses[0] / len(train), errors, weights[VOTE_OF_5].absolute)


class Hypothesis(NamedTuple):
    """States that the mean of `effects`, one per run, exceeds `threshold`, or if that is None is not 0."""

    text: str
    effects: Array
    threshold: float | None = 0.0


def list_hypotheses(curves: ErrorCurves) -> Iterator[Hypothesis]:
    """Yield each claim of the paper, and one control, with its effect in each run of `curves`."""
    naive_5, naive_101 = (make_voting_config(experts, "naive") for experts in (5, 101))

    def compare_at(generation: int, text: str, config: VotingConfig) -> Hypothesis:
        gains = get_at_generation(curves.compute_gain(config), generation)
        return Hypothesis(f"{text} at generation {generation}", gains)

    def compare_means(text: str, *configs: VotingConfig, threshold: float | None = 0.0) -> Hypothesis:
        return Hypothesis(f"{text} over the run", curves.compute_gain(*configs).mean(axis=1), threshold)

    yield compare_at(LAST, "5 experts beat the best program", VOTE_OF_5)
    yield compare_means("5 experts beat the best program", VOTE_OF_5)
    yield compare_means("5 naive experts beat the best program", naive_5)
    yield compare_at(EARLY, "101 experts beat the best program", VOTE_OF_101)
    yield compare_means("5 experts beat 5 naive ones", VOTE_OF_5, naive_5)
    yield compare_means("101 experts beat 101 naive ones", VOTE_OF_101, naive_101)
    yield compare_means("101 experts are too many: 5 beat them", VOTE_OF_5, VOTE_OF_101)
    gamma_configs = VOTE_OF_5, VotingConfig(5, gamma=0.1)
    yield compare_means("gamma matters: 0.9 and 0.1 differ for 5 experts", *gamma_configs, threshold=None)
    sums = curves.weights.sum(axis=2)
    growth = np.log10(get_at_generation(sums, LAST) / get_at_generation(sums, 0))
    yield Hypothesis(f"the sum of 5 weights rises from generation 0 to {LAST} (powers of ten)", growth)
    percentages = get_at_generation(curves.weight_percentages, LAST)
    excess = (percentages[:, :1] - percentages[:, 1:]).mean(axis=1)
    yield Hypothesis(f"the fittest of 5 outweighs the others at generation {LAST} (points of share)", excess)
    for template, config, generation in (
        ("5 experts at generation {} match the best program at {}", VOTE_OF_5, 2 * EARLY),
        ("5 experts at generation {} match the best program at {}", VOTE_OF_5, LAST),
        ("control: the best program at generation {} matches that at {}", BEST_PROGRAM, LAST),
    ):
        baseline = get_at_generation(curves.test_errors[BEST_PROGRAM], generation)
        gains = baseline - get_at_generation(curves.test_errors[config], generation // 2)
        yield Hypothesis(template.format(generation // 2, generation), gains, -EQUIVALENCE_MARGIN)


def evaluate_hypothesis(hypothesis: Hypothesis) -> tuple[Estimate, Literal["holds", "fails", "open"]]:
    """Return the mean effect with its 95% interval, and the conclusion, which is "open" if undecided."""
    effect = estimate_mean(hypothesis.effects.tolist())
    if len(hypothesis.effects) < MIN_RUN_COUNT:
        return effect, "open"
    if hypothesis.threshold is None:
        holds, fails = effect.low > 0 or effect.high < 0, effect.low == effect.high == 0
    else:
        holds, fails = effect.low > hypothesis.threshold, effect.high <= hypothesis.threshold
    return effect, "holds" if holds else "fails" if fails else "open"
