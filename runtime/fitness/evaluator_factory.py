"""Chooses the evaluator of a compiled grammar."""

from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.dsl.config.settings import Settings, is_regression_loss
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.native import NativeEvaluator, create_native_evaluator
lazy from gramgp.runtime.fitness.param_evaluator import ParamEvaluator


def fits_params(grammar: CompiledGrammar, settings: Settings) -> bool:
    """Return whether a supervised search of `grammar` has a `ParamEvaluator`."""
    return bool(grammar.params) and grammar.is_native and is_regression_loss(settings.loss)


def create_compiled_evaluator(
    grammar: CompiledGrammar, dataset: Dataset, settings: Settings, domain: Dataset | None = None
) -> NativeEvaluator:
    """Return the result of `create_native_evaluator`, or for formulas with `param`s one that fits those."""
    create = ParamEvaluator if fits_params(grammar, settings) else create_native_evaluator
    return create(grammar, dataset, settings, domain)
