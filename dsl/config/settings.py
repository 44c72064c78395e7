"""The settings of a run, shared by `set`, `--set` and Python keywords, and their validation."""

import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from gramgp.support.errors import GramgpError
from gramgp.support.messages import suggest_name

MAX_POPULATION = 1_000_000
MAX_DEPTH = 100
MAX_SIZE = 10_000
MAX_CASES = 2**24
MAX_EXPERTS = 1000
MAX_ISLANDS = 1000
CLASSIFICATION_LOSSES = ("errors", "balanced_errors", "log_loss", "auc")
KERNEL_REGRESSION_LOSSES = ("mse", "relative_mse", "mae", "log_mse")
KERNEL_LOSSES = (*CLASSIFICATION_LOSSES, *KERNEL_REGRESSION_LOSSES)  # a `fn` defines every other loss
BUILTIN_FUNCTION_LOSSES = ("poisson", "huber", "quantile")
BUDGET_SETTINGS = ("generations", "max_evaluations", "max_seconds")
FINGERPRINT_PATTERN = re.compile(
    r"rows(?P<rows>\d{1,18})_test(?P<test>\d{1,18})_seed(?P<seed>\d+)_(?P<digest>[0-9a-f]{12})"
)


@attrs.frozen
class Domain:
    """The valid values of a setting, and their `description` in messages. `a | b` is the union of two.

    `parse` converts text or a Python value to the setting's value, or raises ValueError or TypeError.
    """

    description: str
    parse: Callable[[Any], Any]

    def __or__(self, other: Domain) -> Domain:
        def parse(value: object) -> object:
            try:
                return self.parse(value)
            except ValueError, TypeError:
                return other.parse(value)

        return Domain(f"{self.description}, or {other.description}", parse)


def _allow_numbers(description: str, is_valid: Callable[[float], bool], convert: type = float) -> Domain:
    """Return the domain of the numbers that satisfy `is_valid`. Its values have the type `convert`."""

    def parse(value: Any) -> object:
        if isinstance(value, bool) or not isinstance(value, str | numbers.Real) or not is_valid(float(value)):
            raise ValueError
        return convert(float(value))

    return Domain(description, parse)


def _allow_integers(low: int, high: int = 2**53) -> Domain:
    """Return the domain of the integers from `low` to `high`, inclusive."""
    bounds = f"of at least {low}" if high == 2**53 else f"from {low} to {high:,}"
    return _allow_numbers(f"an integer {bounds}", lambda x: low <= x <= high and x.is_integer(), int)


def _allow_values(*values: object) -> Domain:
    """Return the domain of `values`. Each is accepted by its `str`, in any letter case."""
    by_text = {str(value).lower(): value for value in values}

    def parse(value: object) -> object:
        if str(value).lower() not in by_text:
            raise ValueError
        return by_text[str(value).lower()]

    return Domain(("one of " if len(values) > 1 else "") + ", ".join(f"`{text}`" for text in by_text), parse)


def _parse_depth_range(value: Any) -> tuple[int, int]:
    """Return (low, high) from a pair, from the text "low..high" or from a single depth."""
    bounds = list(value) if isinstance(value, tuple | list) else str(value).split("..")
    low, high = map(_DEPTH.parse, bounds * 2 if len(bounds) == 1 else bounds)
    if low > high:
        raise ValueError
    return low, high


def _parse_function_name(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError
    return str(value)


def _parse_fingerprint(value: Any) -> object:
    if not FINGERPRINT_PATTERN.fullmatch(value):
        raise ValueError
    return value


_NONE = _allow_values(None)
_BOOLEAN = _allow_values(True, False)
_COUNT = _allow_integers(1)
_DEPTH = _allow_integers(0, MAX_DEPTH)
_DEPTH_RANGE = Domain("a range such as 2..6", _parse_depth_range)
_FINITE = _allow_numbers("a number", math.isfinite)
_POSITIVE = _allow_numbers("a number above 0", lambda x: 0 < x < math.inf)
_PROBABILITY = _allow_numbers("a number from 0 to 1", lambda x: 0 <= x <= 1)
_FRACTION = _allow_numbers("a number from 0 to below 1", lambda x: 0 <= x < 1)


def _field(default: object, domain: Domain, meaning: str) -> Any:
    """Return an attrs field whose metadata has the setting's `domain` and its documented `meaning`."""
    return attrs.field(default=default, metadata={"domain": domain, "meaning": meaning})


@attrs.frozen(kw_only=True)
class Settings:
    """The final settings of a run, after merging the defaults, the preset, the file and the overrides.

    Field names are public, and are stored in `run.json` and in checkpoints. The defaults of each kind of
    problem, in `problem_kind.py`, override the defaults here.
    """

    preset: str = _field("default", _allow_values("default", "whigham", "zhang"), "source of unset values")
    population: int = _field(500, _allow_integers(1, MAX_POPULATION), "number of programs in a generation")
    generations: int | None = _field(None, _allow_integers(0) | _NONE, "budget: generations after the first")
    max_evaluations: int | None = _field(None, _COUNT | _NONE, "budget: programs evaluated")
    max_seconds: float | None = _field(None, _POSITIVE | _NONE, "budget: seconds of search")
    stop_at: float | None = _field(
        0.0, _FINITE | _NONE, "the training loss, or value of the first objective, that counts as solved"
    )

    max_depth: int = _field(12, _DEPTH, "maximum depth of a derivation")
    max_size: int = _field(200, _allow_integers(1, MAX_SIZE), "maximum operators and leaves of a program")
    initial_depths: tuple[int, int] = _field((2, 6), _DEPTH_RANGE, "depths of the initial population")
    selection: str = _field(
        "tournament",
        _allow_values("tournament", "proportionate", "lexicase", "nsga2", "auto"),
        "parent selection; `auto` is lexicase if fitness has per-case errors, or else a tournament",
    )
    tournament_size: int = _field(7, _allow_integers(1, 1000), "number of programs in a tournament")
    parsimony: str = _field("none", _allow_values("none", "occam"), "complexity penalty in selection")
    survival: str = _field(
        "generational",
        _allow_values("generational", "distinct"),
        "offspring replace their parents, or compete with them and one program of each behaviour survives",
    )
    surrogate: bool = _field(False, _BOOLEAN, "with `survival = distinct`, a model chooses the offspring")
    elites: int = _field(1, _allow_integers(0, MAX_POPULATION), "best programs that survive unchanged")
    crossover: float = _field(0.9, _PROBABILITY, "fraction of offspring from crossover; the rest are copies")
    mutation: float = _field(0.1, _PROBABILITY, "probability that an offspring is then mutated")
    point_mutation: float = _field(0.4, _PROBABILITY, "fraction of mutations that change one node")
    nesting_mutation: float = _field(
        0.3, _PROBABILITY, "fraction of mutations that wrap or unwrap a subtree; the rest regenerate one"
    )
    mutation_depth: int = _field(3, _DEPTH, "maximum depth of a regenerated subtree above its minimum")
    inlining: float = _field(
        0.05, _PROBABILITY, "probability that a `derived` alternative in a parent is expanded"
    )
    scouting: float = _field(0.0, _FRACTION, "fraction of generations spent on short-lived restarts")

    bias: str = _field(
        "hindsight",
        _allow_values("off", "hindsight", "semantic", "refine", "weighted"),
        "what is learnt: a bank of subtrees that guides edits (`semantic`), weights after the run "
        "(`hindsight`), or productions in each generation",
    )
    replacement: float = _field(0.0, _PROBABILITY, "fraction of a generation replaced by random immigrants")
    newcomer_depths: tuple[int, int] = _field((2, 4), _DEPTH_RANGE, "depths of random immigrants")

    experts: int | str = _field(
        1,
        _allow_integers(1, MAX_EXPERTS) | _allow_values("auto"),
        "number of programs that vote; with `pool = boosting`, `auto` stops on validation rows",
    )
    pool: str = _field(
        "best",
        _allow_values("best", "islands", "boosting"),
        "source of experts: the last population, an island each, or a fit to the earlier experts' errors",
    )
    voting: str = _field(
        "multiplicative", _allow_values("naive", "additive", "multiplicative"), "update of expert weights"
    )
    gamma: float | str | None = _field(
        None,
        _allow_numbers("a number above 0 and at most 1", lambda x: 0 < x <= 1) | _allow_values("auto", None),
        "factor or step of the weight update; `none` is 0.9, or 1 / rows for `additive`",
    )
    track_vote: bool = _field(False, _BOOLEAN, "record the vote and the test losses in each generation")

    loss: str = _field(
        "mse",
        _allow_values("auto", *KERNEL_LOSSES)
        | Domain("`poisson`, `huber`, `quantile` or a function's name", _parse_function_name),
        "loss to minimize; `auto` chooses `mse` or `relative_mse` for a numeric target",
    )
    quantile: float = _field(
        0.5,
        _allow_numbers("a number above 0 and below 1", lambda x: 0 < x < 1),
        "the quantile of the target that `loss = quantile` predicts",
    )
    huber_delta: float | None = _field(
        None,
        _POSITIVE | _NONE,
        "the error at which `loss = huber` becomes linear; `none` follows the robust scale of the residuals",
    )
    tuning: int = _field(0, _allow_integers(0, 1000), "steps of constant optimization per program")
    poles: str = _field(
        "avoid", _allow_values("avoid", "allow"), "formulas that may be undefined within the inputs' ranges"
    )
    recommend: str = _field(
        "loss", _allow_values("loss", "description"), "select by minimum loss or minimum description length"
    )
    simplify: bool = _field(True, _BOOLEAN, "simplify the results, and snap and round their constants")
    precision: int = _field(64, _allow_values(64, 32), "bits of a real during the search")

    jobs: int | None = _field(
        None,
        _allow_integers(1, 1024) | _NONE,
        "threads, or concurrent calls of custom code; `none` is every core, or one call",
    )
    islands: int = _field(1, _allow_integers(1, MAX_ISLANDS), "subpopulations, each with a learnt grammar")
    migration: int | None = _field(20, _COUNT | _NONE, "generations between migrations among islands")
    checkpoint_seconds: float | None = _field(60.0, _POSITIVE | _NONE, "time between checkpoints")
    timeout: float | None = _field(
        None,
        _allow_numbers("a number above 0 and at most 1,000,000", lambda x: 0 < x <= 1e6) | _NONE,
        "seconds after which a call of custom code is stopped, and the program gets the worst fitness",
    )
    on_error: str = _field("stop", _allow_values("stop", "worst"), "what happens when custom code fails")
    noisy: bool = _field(False, _BOOLEAN, "evaluate a program again each time that it occurs")

    cases: int | None = _field(None, _allow_integers(1, MAX_CASES) | _NONE, "rows sampled from input ranges")
    train_cases: int | None = _field(None, _COUNT | _NONE, "number of training rows")
    label_noise: float = _field(0.0, _PROBABILITY, "fraction of a formula's training labels that are flipped")
    holdout: float = _field(0.0, _FRACTION, "fraction of rows held out for testing")
    trained_on: str | None = _field(
        None,
        Domain("a fingerprint that a run wrote", _parse_fingerprint) | _NONE,
        "the training rows of a learnt grammar, which are never used as test rows",
    )
    sample: int | None = _field(None, _COUNT | _NONE, "maximum training rows evaluated during the search")
    sampling: str = _field("stratified", _allow_values("stratified", "uniform"), "how a `sample` is drawn")
    missing: str = _field("keep", _allow_values("keep", "drop"), "handling of rows with a missing input")

    @property
    def thread_count(self) -> int:
        """The number of threads for compiled code: `jobs`, or else every core."""
        return self.jobs or os.process_cpu_count() or 1

    @property
    def vote_size(self) -> int:
        """The number of experts that one search provides, which is 1 under `pool = boosting`."""
        return 1 if self.pool == "boosting" else int(self.experts)

    @property
    def refines_grammar(self) -> bool:
        """Whether the grammar changes during the search."""
        return self.bias in ("refine", "weighted")


def read_setting(name: str, value: object) -> object:
    """Return the validated value of a setting, from its text (`"2..6"`, `"none"`) or from a Python value.

    Raises GramgpError if `name` is not a setting or `value` is outside its domain.
    """
    fields = attrs.fields_dict(Settings)
    if name not in fields:
        hint = f"; did you mean `{suggestion}`?" if (suggestion := suggest_name(name, fields)) else ""
        raise GramgpError(f"there is no setting `{name}`{hint}")
    domain = fields[name].metadata["domain"]
    try:
        return domain.parse(value)
    except ValueError, TypeError, OverflowError:
        raise GramgpError(f"`{name}` must be {domain.description}, not `{value}`") from None


def read_settings(values: Mapping[str, object]) -> dict[str, Any]:
    """Return `values` with each setting validated and converted by `read_setting`."""
    return {name: read_setting(name, value) for name, value in values.items()}


def is_regression_loss(loss: str) -> bool:
    """Return whether `loss` compares numbers, as every loss that a `fn` defines does."""
    return loss not in ("auto", *CLASSIFICATION_LOSSES)


def get_loss_label(loss: str) -> str:
    """Return the label that is shown beside a value of `loss`. Under `auc` the value is 1 minus the AUC."""
    return "1-auc" if loss == "auc" else loss


def format_setting_value(value: object) -> str:
    """Return `value` in the syntax of a `set` statement."""
    if isinstance(value, tuple):
        return "..".join(map(str, value))
    return str(value) if isinstance(value, str) else str(value).lower().removesuffix(".0")


def merge_settings(*layers: Mapping[str, object]) -> dict[str, Any]:
    """Merge `layers`, later ones taking precedence. A layer that sets any budget resets the others."""
    merged: dict[str, object] = {}
    for layer in layers:
        if not layer.keys().isdisjoint(BUDGET_SETTINGS):
            merged |= dict.fromkeys(BUDGET_SETTINGS)
        merged |= layer
    return merged
