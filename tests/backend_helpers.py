"""Helpers that run programs directly on the SIMD interpreter and on the interval analysis."""

from math import inf, nan

import numpy as np
from engine_helpers import compile_grammar, generate_population

from gramgp.compiler.analysis.interval_arithmetic import create_interval_workspace, is_defined
from gramgp.compiler.jit.decorators import kernel
from gramgp.compiler.operators.semantics import SEMANTICS
from gramgp.compiler.vm.assembler import assemble_tree, get_result_location
from gramgp.compiler.vm.interpreter_codegen import get_shared_interpreter
from gramgp.dsl.types import Type
from gramgp.runtime.data.block_executor import BlockExecutor
from gramgp.runtime.data.column import Column

INPUTS = "input p, q, r: bool\ninput m, n: int\ninput x, z: real\ninput c, d: category\n"
EDGE_VALUES = {
    Type.BOOL: [0, 1, nan],
    Type.INT: [0, 1, -1, 2, -7, 2**30, 2**52, -(2**52), nan],
    Type.REAL: [0.0, -0.0, 1, -1, 0.5, -7.5, 2, 3, 1e-30, 1e30, inf, -inf, nan],
    Type.CATEGORY: ["a", "b", nan],
}


def create_executor(grammar, dtype=np.float64):
    """Return an executor with the interpreter of all operators, which the tests compile only once."""
    return BlockExecutor(grammar, dtype, interpreter=get_shared_interpreter(SEMANTICS))


def run_interpreter(population, grammar, rows, dtype=np.float64):
    """Return the outputs, of shape [program, row]. A row maps input names to values, and 0 is the default."""
    columns = {}
    for variable in grammar.problem.inputs:
        values, labels = [row.get(variable.name, 0) for row in rows], ()
        if variable.type is Type.CATEGORY:  # these codes differ from the grammar's, and must be translated
            values, labels = [{"b": 0, "a": 1}.get(value, nan) for value in values], ("b", "a")
        columns[variable.name] = Column(variable.type, np.array(values, float), labels)
    return create_executor(grammar, dtype).compute_outputs(population, columns, len(rows))


@kernel
def _find_result_bounds(tables, vm, tree, ranges):
    """Return the index in `ranges` of the bounds of the tree's output, or -1 if it may be undefined."""
    state = assemble_tree(tables, tree, vm, False)
    result = get_result_location(vm, state)
    return vm.column_count + result if is_defined(vm, state, result, ranges) else -1


def compile_bounds(text):
    """Return a function from input ranges, passed by name, to the bounds of the program `text`.

    The function returns None if the program may be undefined within those ranges.
    """
    grammar = compile_grammar(f"{INPUTS}E -> {text}")
    vm, tree = create_executor(grammar).vm, generate_population(grammar, 1).extract_tree(0)

    def compute_bounds(**input_ranges):
        columns = {index: input_ranges[name] for name, index in grammar.lowering.columns.items()}
        ranges = create_interval_workspace(vm, columns)
        index = _find_result_bounds(grammar.tables, vm, tree, ranges)
        return tuple(ranges[index]) if index >= 0 else None

    return compute_bounds
