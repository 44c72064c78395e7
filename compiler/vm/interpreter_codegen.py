"""Generates a bytecode interpreter for a set of operators, and compiles it for this CPU's SIMD registers."""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numba import types

from gramgp.compiler.jit.back_end import Linkage
from gramgp.compiler.jit.decorators import get_machine_code, get_vector_register_bytes, hot
from gramgp.compiler.operators.semantics import BASIC_SEMANTICS, COMMON_SEMANTICS, SEMANTICS
from gramgp.compiler.simd.numba_extension import SimdVectorType, simd_function
from gramgp.compiler.vm.register_file import CODE_POINTER, RegisterFileType

SUM_LANES = 32  # the number of partial sums in a reduction, fixed so that every CPU rounds a sum identically
MAX_BLOCK_WIDTH = 128
_VECTOR_FUNCTIONS = {f"apply_{name}": simd_function(entry.vector) for name, entry in SEMANTICS.items()}
_VECTOR_FUNCTIONS |= {
    f"approximate_{name}": simd_function(entry.approximate_vector)
    for name, entry in SEMANTICS.items()
    if entry.approximate_vector
}


def get_block_width(dtype: np.dtype[Any]) -> int:
    """Return the number of lanes in a block: eight registers, which amortizes the instruction dispatch."""
    return max(SUM_LANES, 8 * get_vector_register_bytes() // dtype.itemsize)


def _generate_source(operators: Iterable[str], is_approximate: bool) -> str:
    """Return the source of `interpret`, which runs instructions with these `operators` on one block."""
    lines = ["def interpret(code, length, registers):", "    for index in range(length):"]
    lines.append("        opcode, out, a, b, c = code[index]")
    for index, (opcode, name) in enumerate(sorted((SEMANTICS[name].opcode, name) for name in operators)):
        arity = SEMANTICS[name].vector.__code__.co_argcount
        operands = ", ".join(f"registers[{operand}]" for operand in "abc"[:arity])
        lines.append(f"        {'elif' if index else 'if'} opcode == {opcode}:")
        prefix = "approximate" if is_approximate and SEMANTICS[name].approximate_vector else "apply"
        lines.append(f"            registers[out] = {prefix}_{name}({operands})")
    return "\n".join(lines)


class Interpreter:
    """The interpreter for a set of operators. It is compiled on demand for each dtype and block width."""

    def __init__(self, operators: frozenset[str], is_approximate: bool = False) -> None:
        source = _generate_source(operators or {"copy"}, is_approximate)
        name = f"gramgp_interpreter_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
        self._module = sys.modules[name] = ModuleType(name)  # its name identifies the cached machine code
        vars(self._module).update(_VECTOR_FUNCTIONS)
        exec(compile(source, name, "exec"), vars(self._module))
        self._addresses: dict[tuple[np.dtype[Any], int], int] = {}

    def get_address(self, dtype: np.dtype[Any], width: int) -> int:
        """Return the address of the machine code for blocks of `width` lanes, compiling it if necessary."""
        if (dtype, width) not in self._addresses:
            argument_types = CODE_POINTER, types.intp, RegisterFileType(SimdVectorType(dtype, width))
            self._addresses[dtype, width] = get_machine_code(
                hot(self._module.interpret), Linkage.SUBROUTINE, argument_types
            )
        return self._addresses[dtype, width]


@cache
def get_interpreter(operators: frozenset[str], is_approximate: bool = False) -> Interpreter:
    """Return this process's interpreter for exactly the given `operators`.

    If `is_approximate`, it uses an operator's `approximate_vector` where there is one.
    """
    return Interpreter(operators, is_approximate)


def get_shared_interpreter(operators: Iterable[str]) -> Interpreter:
    """Return the interpreter of the first tier that includes `operators`: the basic, the common or all ones.

    Finished programs share these three, so that evaluating a new formula rarely needs a compilation.
    """
    tiers = map(frozenset, (BASIC_SEMANTICS, COMMON_SEMANTICS, SEMANTICS))
    return get_interpreter(next(filter(frozenset(operators).issubset, tiers)))
