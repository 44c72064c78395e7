"""Describes a boosted ensemble in a few lines: its leading formula, its chains and its output's limits."""

from itertools import count
from typing import NamedTuple

import numpy as np
from attrs import evolve

from gramgp.dsl.ast.expressions import Literal, format_label
from gramgp.dsl.ast.problem import Target
from gramgp.dsl.printing.expression_printer import print_expression, print_name, quote_if_unprintable
from gramgp.runtime.boosting.additive_model import Link
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.boosting.chain import ValueLimits
from gramgp.runtime.model.program import Program
from gramgp.support.messages import format_count
from gramgp.support.rounding import round_to_digits
from gramgp.support.text_table import format_text_table

MAX_LISTED_SCORES, MAX_LISTED_CHAINS = 10, 12


class LeadingTerm(NamedTuple):
    """An expert of the leading model, under a short `name`."""

    name: str
    program: Program  # its problem's target is `name`, so it is typeset as the definition of `name`
    weights: tuple[float, ...]  # one for each score
    limits: ValueLimits | None


class BoostedDescription(NamedTuple):
    """The parts of a boosted ensemble's description, which the text and the HTML lay out."""

    heading: str
    terms: list[LeadingTerm]
    equations: list[str]  # the limits of `terms`, and the scores as sums of `terms`
    chain_table: list[list[str]]  # with a header; empty if the model is only its leading formula
    output_notes: list[str]  # how the scores become a prediction


def describe_boosted_ensemble(model: BoostedEnsemble) -> BoostedDescription:
    """Return the description of `model`, without building the expressions of its chains' trees."""
    terms, notes = _list_leading_terms(model), _describe_output(model)
    equations = [_describe_limits(term.name, term.limits) for term in terms if term.limits]
    for index, name in enumerate(_list_score_names(model)):
        products = (
            f" {'-' if weight < 0 else '+'} {abs(weight):.6g} * {term.name}"
            for term in terms
            if (weight := term.weights[index])
        )
        total = f"{model.head.intercepts[index]:.6g}{''.join(products)}"
        equations.append(f"{name} = {total.removeprefix('0 + 1 * ')}")
    if (omitted_count := len(model.head.intercepts) - MAX_LISTED_SCORES) > 0:
        equations.append(f"and {format_count(omitted_count, 'more class')}")
    subject = name_leading_expert(model)
    if _is_leading_model(model):
        return BoostedDescription(f"The {subject} of a boosted ensemble:", terms, equations, [], notes)
    formula_count = sum(len(chain) - len(chain.forest) for chain in model.chains)
    heading = (
        f"A boosted ensemble of {format_count(formula_count, 'formula')} and "
        f"{format_count(model.expert_count - formula_count, 'tree')} in "
        f"{format_count(len(model.chains), 'chain')}. Its {subject}, as a model of its own:"
    )
    return BoostedDescription(heading, terms, equations, _tabulate_chains(model), notes)


def name_leading_expert(model: BoostedEnsemble) -> str:
    """Return what the leading expert of `model` is called. It is a tree if no formula was evolved."""
    return "leading tree" if len(model.head.forest) else "leading formula"


def format_boosted_ensemble(model: BoostedEnsemble) -> str:
    """Return the description of `model` as text."""
    description = describe_boosted_ensemble(model)
    definitions = [f"{term.name} = {quote_if_unprintable(term.program.text)}" for term in description.terms]
    blocks = [
        "\n    ".join([description.heading, *definitions, *description.equations]),
        format_text_table(description.chain_table, "<>>>>") if description.chain_table else "",
        "\n".join(description.output_notes),
    ]
    return "\n\n".join(filter(None, blocks))


def _is_leading_model(model: BoostedEnsemble) -> bool:
    """Return whether `model` predicts with its leading expert alone, as `head_model` does."""
    (chain, *others), head = model.chains, model.head
    has_same_formulas = (chain.intercepts, chain.formulas, len(chain)) == (
        head.intercepts,
        head.formulas,
        len(head),
    )
    return not others and has_same_formulas and np.array_equal(chain.forest.leaves, head.forest.leaves)


def _list_leading_terms(model: BoostedEnsemble) -> list[LeadingTerm]:
    """Return the experts of `model.head`, with names that no input, function or target has.

    A tree's leaves are rounded to 4 significant digits.
    """
    problem, head = model.problem, model.head
    named = (*problem.inputs, *problem.functions, *problem.lets, problem.target)
    used_names = {item.name for item in named if item}
    names = (name for number in count() if (name := f"f{number or ''}") not in used_names)
    experts = [
        (item.program if item.label is None else item.value, item.weights, item.limits)
        for item in head.list_smooth_experts()
    ]
    leaves = np.array([round_to_digits(value, 4) for value in head.forest.leaves])
    rounded = evolve(model, chains=(evolve(head, forest=evolve(head.forest, leaves=leaves)),), weights=(1.0,))
    for tree, score in zip(rounded.experts[len(head) - len(head.forest) :], head.forest.scores, strict=True):
        weights = tuple(float(index == score) for index in range(len(head.intercepts)))
        experts.append((tree.expression, weights, None))
    terms = []
    for (body, weights, limits), name in zip(experts, names, strict=False):
        target = Target(name, Program(body, problem).type)
        terms.append(LeadingTerm(name, Program(body, evolve(problem, target=target)), weights, limits))
    return terms


def _list_score_names(model: BoostedEnsemble) -> list[str]:
    """Return what each of the first `MAX_LISTED_SCORES` scores of `model` denotes."""
    assert model.problem.target is not None
    labels = [print_expression(Literal(format_label(label))) for label in model.labels[:MAX_LISTED_SCORES]]
    target = quote_if_unprintable(print_name(model.problem.target.name))
    match model.link:
        case Link.SOFTMAX:
            return [f"score of {label}" for label in labels]
        case Link.LOGIT:
            return [f"log-odds of {labels[1]}"]
    return [f"log({target})" if model.link is Link.LOG else target]


def _describe_limits(name: str, limits: ValueLimits) -> str:
    default = "" if limits.default is None else f", and is {limits.default:.6g} where it is undefined"
    return f"{name} is clipped to [{limits.minimum:.6g}, {limits.maximum:.6g}]{default}"


def _tabulate_chains(model: BoostedEnsemble) -> list[list[str]]:
    """Return a header, and the weight and size of each chain. Those past `MAX_LISTED_CHAINS` share a row."""
    rows, chain_count = [["chain", "weight", "formulas", "trees", "leaves"]], len(model.chains)
    for start in range(min(chain_count, MAX_LISTED_CHAINS)):
        stop = start + 1 if start + 1 < MAX_LISTED_CHAINS else chain_count
        sizes = [
            (len(x) - len(x.forest), len(x.forest), len(x.forest.leaves)) for x in model.chains[start:stop]
        ]
        label = f"{start + 1}-{stop}" if stop > start + 1 else str(stop)
        share = sum(model.weights[start:stop]) / sum(model.weights)
        rows.append([label, f"{share:.1%}", *(f"{total:,}" for total in np.sum(sizes, axis=0))])
    return rows


def _describe_output(model: BoostedEnsemble) -> list[str]:
    """Return the sentences that say how the chains' sums become the prediction, and what bounds it."""
    names, offsets = _list_score_names(model), model.decision_offsets
    notes = []
    if not _is_leading_model(model):
        subject = "Each class's score" if model.link is Link.SOFTMAX else f"The model's {names[0]}"
        notes.append(f"{subject} is the weighted mean of the chains, each of which sums its experts.")
    if model.link is Link.SOFTMAX:
        notes.append("The probabilities are the softmax of the scores.")
    if any(offsets):
        shifts = [f"{offset:.4g} to the {name}" for offset, name in zip(offsets, names, strict=False)]
        shifts += ["and so on"] * (len(offsets) > len(names))
        notes.append(f"The class is chosen after adding {', '.join(shifts)}.")
    if model.score_limits:
        with np.errstate(over="ignore"):
            low, high = np.exp(model.score_limits) if model.link is Link.LOG else model.score_limits
        notes.append(f"The prediction is clipped to [{low:.6g}, {high:.6g}].")
    return notes
