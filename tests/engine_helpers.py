"""Helpers that build grammars, populations and datasets for tests of the compiler and the runtime."""

import numpy as np

import gramgp
from gramgp.compiler.generation.tree_generator import initialize_population
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import build_population
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.compiler.ir.tree_conversion import decode_tree, encode_derivation
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset


def compile_grammar(text, depth=8, size=100, domains=None, bit_parallel=False):
    """Return the compiled grammar of the problem `text`, with `depth` and `size` as its limits."""
    limits = Limits(depth, size)
    return CompiledGrammar(gramgp.parse(text), limits, domains or TerminalDomains(), bit_parallel)


def generate_population(grammar, count, depths=(0, 4), key=1):
    return initialize_population(grammar.tables, count, depths, grammar.limits, key)


def parse_population(grammar, *texts):
    """Return a population of the programs that `texts` spell."""
    expressions = [gramgp.parse_program(text, grammar.problem).expression for text in texts]
    derivations = [find_derivation(expression, grammar.problem) for expression in expressions]
    return build_population([encode_derivation(derivation, grammar) for derivation in derivations])


def extract_trees(population):
    return [population.extract_tree(index) for index in range(len(population.sizes))]


def decode_programs(population, grammar):
    return [gramgp.Program(decode_tree(tree, grammar), grammar.problem) for tree in extract_trees(population)]


def make_real_dataset(target, weights=None, **inputs):
    columns = {name: Column(Type.REAL, values) for name, values in inputs.items()}
    return Dataset(columns, Column(Type.REAL, target), weights)


def assert_frequencies_match(samples, weights):
    """Assert that the indices in `samples` are proportional to `weights`, within 4.5 standard deviations."""
    probabilities = np.asarray(weights) / np.sum(weights)
    counts, expected = np.bincount(samples, minlength=len(weights)), len(samples) * probabilities
    tolerance = 4.5 * np.sqrt(expected * (1 - probabilities)) + 1e-6
    assert (abs(counts - expected) <= tolerance).all(), (counts / len(samples), probabilities)
