"""The kernel that counts the errors of Boolean programs, with one row in each bit of a word."""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, get_tree
from gramgp.compiler.ir.lowering import TARGET_COLUMN, TRUE_COLUMN
from gramgp.compiler.jit.decorators import hot, inline, kernel
from gramgp.compiler.simd.intrinsics import count_ones, get_pointer
from gramgp.compiler.vm.bit_interpreter import BitInterpreter, run_tree


class RacingState(NamedTuple):
    """The rows and cutoffs for racing. The rows are shuffled, so a prefix estimates the total error count."""

    blocks: Array
    row_count: int
    batch_words: int  # words between two checks of the cutoff; a power of two, and at least the block width
    cutoffs: Array  # [size]: a program's evaluation stops once its estimated loss reaches this
    failures: Array  # [program, word]: receives the error bits of the first words; may have no words


@inline
def _find_errors(words: Any, output: Any, width: Any, lane: Any) -> Any:
    """Return the bits in word `lane` of a block at which the vector at offset `output` is wrong."""
    return (words[output + lane] ^ words[TARGET_COLUMN * width + lane]) & words[TRUE_COLUMN * width + lane]


@kernel
@hot
def count_boolean_errors(
    interpreter: BitInterpreter, race: RacingState, population: Population, start: int, end: int
) -> None:
    """Set the loss of each unevaluated program from `start` up to `end`, and fill `race.failures` for all.

    The loss of a program whose evaluation stops early is an estimate, and is never below its cutoff.
    """
    blocks, width, failure_words = race.blocks, race.blocks.shape[2], race.failures.shape[1]
    for index in range(end - 1, start - 1, -1):  # like the nodes, so that memory is read in one direction
        is_new = np.isnan(population.losses[index])
        if failure_words or is_new:
            tree, failures = get_tree(population, index), get_pointer(race.failures[index])
            error_count, loss, cutoff = 0, 0.0, race.cutoffs[population.sizes[index]] if is_new else 0.0
            for block in range(len(blocks)):
                words = get_pointer(blocks[block])
                output = run_tree(interpreter, tree, blocks[block])
                for lane in range(width):
                    error_count += count_ones(_find_errors(words, output, width, lane))
                for lane in range(min(width, failure_words - block * width)):
                    failures[block * width + lane] = _find_errors(words, output, width, lane)
                word_count = (block + 1) * width
                loss = error_count * max(race.row_count / (64 * word_count), 1.0)
                if word_count & (race.batch_words - 1) == 0 and loss >= cutoff:
                    break
            if is_new:
                population.losses[index] = loss
