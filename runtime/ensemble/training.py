"""Builds models from evolved programs: selects a vote's experts, and fits their weights to training rows."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, take_programs
from gramgp.dsl.ast.expressions import Literal, UserLabel, walk
from gramgp.dsl.ast.problem import Target
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.types import Type
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble import voting
from gramgp.runtime.ensemble.ensemble import Ensemble, make_single_model
from gramgp.runtime.ensemble.predictor import Predictor, VotingParameters
from gramgp.runtime.fitness.losses import PROBABILISTIC_LOSSES
from gramgp.runtime.model.program import Program
from gramgp.runtime.selection.fitness_based import select_best

VALIDATION_FRACTION = 0.25  # the fraction of the training rows that `gamma = auto` withholds from the search
# The candidates for `gamma = auto`, of which the earliest wins a tie.
MULTIPLICATIVE_GAMMAS = (0.9, 0.97, 0.7, 0.99, 0.5, 0.997, 0.999, 1.0)
ADDITIVE_STEPS = (1, 3, 0.3, 10, 30, 100)  # each is divided by the number of rows


@frozen
class Vote:
    """A weighted ensemble of programs, with its losses on the training rows and on any test rows."""

    ensemble: Predictor
    train_loss: float
    test_loss: float | None
    validation_loss: float | None = None  # of a boosted ensemble; for classes it is the log loss

    @property
    def experts(self) -> tuple[Program, ...]:
        """The programs that vote, the fittest first."""
        return self.ensemble.experts

    @property
    def weights(self) -> tuple[float, ...]:
        """The weight of each expert, of which the largest is 1."""
        return self.ensemble.weights


def create_loss_model(program: Program, train: Dataset, loss: str) -> Ensemble:
    """Return `program` as a model that can compute `loss`; leaves are fitted only if it needs them."""
    model = make_single_model(program, train.target.labels if train.class_count else (), loss)
    return model.fit_statistics(train) if loss in PROBABILISTIC_LOSSES else model


def fit_single_model(program: Program, train: Dataset, loss: str) -> Ensemble:
    """Return `program` as a complete model, whose statistics are fitted to `train`."""
    model = create_loss_model(program, train, loss)
    return model if loss in PROBABILISTIC_LOSSES else model.fit_statistics(train)


def create_output_model(program: Program) -> Ensemble:
    """Return `program`, whose problem has no training rows, as the model of a new target named `output`."""
    problem, name = program.problem, "output"
    while any(variable.name == name for variable in problem.inputs):
        name += "_"
    literals = (node.value for node in walk(program.expression) if isinstance(node, Literal))
    strings = tuple(dict.fromkeys(value for value in literals if isinstance(value, str))) or ("",)
    labels: dict[Type, tuple[UserLabel, ...]] = {Type.BOOL: (False, True), Type.CATEGORY: strings}
    kind = problem.rules[0].type
    program = evolve(program, problem=evolve(problem, target=Target(name, kind)))
    return make_single_model(program, labels.get(kind, ()), "errors" if kind in labels else "mse")


def count_validation_rows(row_count: int, settings: Settings) -> int:
    """Return how many of `row_count` rows are withheld from the search to choose `gamma`."""
    needs_validation = settings.gamma == "auto" and settings.vote_size > 1 and settings.voting != "naive"
    return int(VALIDATION_FRACTION * row_count) if needs_validation else 0


def select_experts(population: Population, fitness: Array, settings: Settings) -> Population:
    """Return the `settings.experts` programs of lowest `fitness`, without any whose loss is infinite.

    Under NSGA-II the fitness is a rank, so they are selected by loss.
    """
    best = select_best(population.losses if settings.selection == "nsga2" else fitness, settings.vote_size)
    return take_programs(population, best[np.isfinite(population.losses[best])])


def select_combiner(settings: Settings) -> str:
    """Return how a vote chooses its label. The papers' presets keep the paper's weighted majority."""
    return voting.MEAN_PROBABILITY if settings.preset == "default" else voting.MAJORITY


def train_vote(
    experts: Sequence[Program], rows: Dataset, settings: Settings, order: Array, validation_count: int = 0
) -> tuple[Ensemble, voting.ExpertWeights]:
    """Return the ensemble of `experts` and its weights, which are learnt in one pass over `rows` in `order`.

    The last `validation_count` rows choose `gamma`, so the experts' leaves are not fitted to them.
    """
    labels = rows.target.labels if rows.class_count else ()
    ensemble = Ensemble(tuple(experts), (1.0,) * len(experts), labels, settings.loss)
    ensemble = ensemble.fit_statistics(rows.take(slice(len(rows) - validation_count)))
    outputs = np.hstack([outputs for *_, outputs in ensemble.iter_expert_outputs(rows.inputs, len(rows))])
    votes = ensemble.collect_votes(rows.inputs, outputs, select_combiner(settings)) if labels else None
    parameters, weights = fit_expert_weights(outputs, rows, settings, order, validation_count, votes)
    relative = tuple((weights.relative / weights.relative.max()).tolist())
    return evolve(ensemble, weights=relative, voting=parameters), weights


def fit_expert_weights(
    outputs: Array,
    rows: Dataset,
    settings: Settings,
    order: Array,
    validation_count: int = 0,
    votes: voting.ClassVotes | None = None,
) -> tuple[VotingParameters, voting.ExpertWeights]:
    """Learn weights for the experts whose [expert, row] `outputs` are given, visiting `rows` in `order`.

    The last `validation_count` rows choose `gamma`. Without `votes`, a weighted majority decides the classes.
    """
    loss, rule, scale = settings.loss, settings.voting, voting.compute_loss_scale(settings.loss, rows)
    losses = voting.compute_expert_losses(loss, outputs, rows, scale)
    initial, tail = voting.ExpertWeights(np.ones(len(outputs))), slice(len(rows) - validation_count, None)
    if rows.class_count and votes is None:
        votes = voting.build_majority_votes(outputs, rows.class_count)

    def learn_weights(gamma: float, indices: Array) -> voting.ExpertWeights:
        floor = voting.TRAINING_WEIGHT_FLOOR
        return voting.learn_weights(initial, votes, losses, rows, indices, rule, gamma, floor)

    def compute_validation_loss(gamma: float) -> float:
        weights = learn_weights(gamma, order[order < tail.start]).relative
        held_out = votes and votes._replace(leaf_indices=votes.leaf_indices[:, tail])
        return voting.compute_vote_loss(loss, outputs[:, tail], held_out, weights, rows.take(tail))

    gamma = settings.gamma if isinstance(settings.gamma, float) else voting.get_default_gamma(rule, len(rows))
    if validation_count:
        steps = [min(step / len(rows), 1.0) for step in ADDITIVE_STEPS]
        gamma = min(steps if rule == "additive" else MULTIPLICATIVE_GAMMAS, key=compute_validation_loss)
    combiner = select_combiner(settings) if rows.class_count else voting.MAJORITY
    return VotingParameters(rule, gamma, scale, combiner), learn_weights(gamma, order)
