"""The interface of every fitted model: one program, a vote, a boosted ensemble or a scorecard."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import UserLabel
from gramgp.dsl.ast.problem import Problem, Variable
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness import losses
from gramgp.runtime.model.program import Program
from gramgp.support.errors import GramgpError

type Predictions = tuple[Array, Array | None]  # the outputs, and any probabilities as [row, class]


@frozen
class InputRange:
    """The minimum and maximum training value of a numeric input, in its declared unit."""

    name: str
    minimum: float
    maximum: float


@frozen
class VotingParameters:
    """The parameters that trained a vote's weights, which an update applies to new rows."""

    rule: str  # a value of the setting `voting`
    gamma: float
    scale: float  # the pointwise error at which an expert's loss on a row reaches 1
    combiner: str  # one of `voting.COMBINERS`


class Predictor(ABC):
    """A fitted model. Its methods take inputs in SI, and return predictions in the target's unit."""

    if TYPE_CHECKING:  # a subclass provides each of these as a frozen field or as a property

        @property
        def problem(self) -> Problem:
            """The problem whose inputs, target and definitions the experts refer to."""

        @property
        def experts(self) -> tuple[Program, ...]:
            """The programs of the grammar that the model combines."""

        @property
        def weights(self) -> tuple[float, ...]:
            """The weights that `update_weights` adapts, of which the maximum is 1."""

        @property
        def labels(self) -> tuple[UserLabel, ...]:
            """The target's classes; empty for a numeric target."""

        @property
        def loss(self) -> str:
            """The name of the loss that `compute_loss` computes."""

        @property
        def voting(self) -> VotingParameters | None:
            """How `weights` were trained, or None if the model has only one."""

        @property
        def input_ranges(self) -> tuple[InputRange, ...]:
            """The training range of each numeric input that the model uses."""

    @property
    def expert_count(self) -> int:
        """The length of `experts`, which a subclass may know without building them."""
        return len(self.experts)

    @property
    def distinct_programs(self) -> tuple[Program, ...]:
        """Programs that together use every input, definition and category that `experts` use."""
        return self.experts

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The problem's inputs that at least one expert uses, in the problem's order."""
        used = {*program.inputs for program in self.distinct_programs}
        return tuple(variable for variable in self.problem.inputs if variable in used)

    @property
    def all_labels(self) -> tuple[UserLabel, ...]:
        """The label of each output code."""
        return self.labels

    @abstractmethod
    def compute_outputs(self, inputs: Mapping[str, Column], row_count: int) -> Array:
        """Return each row's prediction: a number or an index into `all_labels`, or NaN if there is none."""

    @abstractmethod
    def compute_probabilities(self, inputs: Mapping[str, Column], row_count: int) -> Array:
        """Return the probabilities as [row, class]. Raises GramgpError if the model has none."""

    def check_probabilities(self) -> None:
        """Raise GramgpError if the model has no class probabilities."""
        if not self.labels:
            target = f"the target `{self.problem.target.name}`" if self.problem.target else "the output"
            raise GramgpError(f"{target} is a number, so it has no probabilities")

    def compute_predictions(self, inputs: Mapping[str, Column], row_count: int) -> Predictions:
        """Return the outputs and, if `loss` is computed from them, the probabilities."""
        is_probabilistic = self.loss in losses.PROBABILISTIC_LOSSES
        probabilities = self.compute_probabilities(inputs, row_count) if is_probabilistic else None
        return self.compute_outputs(inputs, row_count), probabilities

    def update_weights(self, dataset: Dataset) -> Predictor:
        """Return a copy whose `weights` are trained further on `dataset`, in row order. It needs `voting`."""
        raise NotImplementedError

    def compute_loss(self, dataset: Dataset) -> float:
        """Return the value of `loss` on `dataset`."""
        outputs, probabilities = self.compute_predictions(dataset.inputs, len(dataset))
        return losses.compute_loss(self.loss, outputs, dataset, probabilities)


def find_input_ranges(variables: Iterable[Variable], train: Dataset) -> tuple[InputRange, ...]:
    """Return the range of the finite values in `train` of each numeric one of `variables` that has any."""
    ranges = []
    for variable in variables:
        if variable.type.is_assignable_to(Type.REAL):
            values = train.inputs[variable.name].values
            if (finite := values[np.isfinite(values)]).size:
                ends = float(finite.min()), float(finite.max())
                ranges.append(
                    InputRange(
                        variable.name, *map(variable.unit.recover_value, ends) if variable.unit else ends
                    )
                )
    return tuple(ranges)
