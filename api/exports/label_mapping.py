"""Rewrites classifiers to output the user's labels, vote scores or probabilities instead of classes."""

from collections.abc import Iterator, Sequence

from attrs import field, frozen

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall, UserLabel, format_label
from gramgp.dsl.types import Type
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.ensemble.voting import MAJORITY
from gramgp.runtime.model.leaf_probabilities import map_branches


@frozen
class OutputLabel(Expression):
    """A predicted label, or a missing prediction if `value` is None. It is only ever a branch of an `if`."""

    value: UserLabel | None = field(eq=repr)
    type: Type


MISSING_NUMBER = OutputLabel(None, Type.REAL)


@frozen
class ClassProbabilities(Expression):
    """The probability of each class in a leaf, for the targets that are displayed and not executed."""

    probabilities: tuple[float, ...]


def get_class_values(ensemble: Ensemble) -> Sequence[bool | str]:
    """Return the value by which the experts represent each class: a Boolean or a category."""
    is_boolean = ensemble.experts[0].type is Type.BOOL
    return (False, True) if is_boolean else tuple(map(format_label, ensemble.labels))


def build_output_labels(ensemble: Predictor) -> list[OutputLabel]:
    """Return the label of each class, then the missing label. Labels of mixed types are converted to text."""
    types = set(map(type, ensemble.labels))
    common_type = Type.BOOL if types == {bool} else Type.REAL if types <= {int, float} else Type.CATEGORY
    labels = map(format_label, ensemble.labels) if common_type is Type.CATEGORY else ensemble.labels
    return [OutputLabel(label, common_type) for label in (*labels, None)]


def map_to_labels(expression: Expression, ensemble: Ensemble) -> Expression:
    """Return the expert `expression`, rewritten to output the user's labels if the ensemble has classes."""
    classes, labels = get_class_values(ensemble), build_output_labels(ensemble)
    is_identity = not classes or (labels[0].type is Type.CATEGORY and isinstance(classes[0], str))
    return expression if is_identity else _map_classes(expression, classes, labels)


def _map_classes(node: Expression, classes: Sequence[bool | str], values: Sequence[Expression]) -> Expression:
    """Rewrite `node` to output `values[i]` for `classes[i]`, and `values[-1]` for any other category."""
    match node:
        case OperatorCall("if", (condition, *branches)):
            return OperatorCall("if", (condition, *(_map_classes(b, classes, values) for b in branches)))
        case Literal(bool() | str() as value):
            return values[classes.index(value) if value in classes else -1]
    if isinstance(classes[0], bool):
        return OperatorCall("if", (node, values[1], values[0]))
    chain = values[-1]
    for class_value, output in zip(classes[::-1], values[-2::-1], strict=True):
        chain = OperatorCall("if", (OperatorCall("equal", (node, Literal(class_value))), output, chain))
    return chain


def _replace_leaves(ensemble: Ensemble, expert_index: int, leaf_values: Sequence[Expression]) -> Expression:
    """Return an expert's expression with each leaf replaced by `leaf_values[its index in leaf_table]`."""
    table, classes = ensemble.leaf_table, get_class_values(ensemble)

    def replace_branch(branch_index: int, branch: Expression) -> Expression:
        leaf_indices = table.leaf_indices[table.first_branches[expert_index] + branch_index]
        value = _map_classes(branch, classes, [leaf_values[index] for index in leaf_indices])
        if len(ensemble.experts) > 1 or isinstance(classes[0], bool) or isinstance(branch, Literal):
            return value
        # A single program has probabilities for a category that is no class, but none for a missing one.
        return OperatorCall("if", (OperatorCall("missing", (branch,)), MISSING_NUMBER, value))

    return map_branches(ensemble.experts[expert_index].expression, replace_branch)


def build_score_terms(ensemble: Ensemble, class_index: int) -> Iterator[Expression]:
    """Yield each expert's contribution to a class's total score. It is missing if the expert's output is."""
    return _weigh_leaves(
        ensemble, ensemble.leaf_table.get_scores(ensemble.combiner == MAJORITY)[:, class_index]
    )


def build_probability_terms(ensemble: Ensemble, class_index: int) -> Iterator[Expression]:
    """Yield each expert's weight times its probability of a class; missing if the expert's output is."""
    table = ensemble.leaf_table
    has_statistics = ensemble.leaves or len(ensemble.experts) == 1
    probabilities = table.probabilities if has_statistics else table.get_scores(is_majority=True)
    return _weigh_leaves(ensemble, probabilities[:, class_index])


def _weigh_leaves(ensemble: Ensemble, leaf_values: Array) -> Iterator[Expression]:
    """Yield each expert with its leaves replaced by their `leaf_values` times the expert's weight."""
    for expert_index, weight in enumerate(ensemble.weights):
        yield _replace_leaves(ensemble, expert_index, list(map(Literal, (weight * leaf_values).tolist())))


def build_probability_trees(ensemble: Ensemble) -> list[Expression]:
    """Return the experts with `ClassProbabilities` as leaves, or [] unless they vote by mean probability."""
    if len(ensemble.experts) == 1 or ensemble.combiner == MAJORITY:
        return []
    leaves = [ClassProbabilities(tuple(row)) for row in ensemble.leaf_table.probabilities.tolist()]
    return [_replace_leaves(ensemble, index, leaves) for index in range(len(ensemble.experts))]
