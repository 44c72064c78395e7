"""Lexicase selection on bitsets of failed cases.

A case that was already used, or that all remaining candidates pass or all fail, eliminates no candidate.
Drawing cases with replacement, or only among the informative ones, is therefore equivalent to shuffling.
"""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.generation.splitmix import RandomStream, create_stream, mix64, random_below
from gramgp.compiler.jit.decorators import hot, inline, kernel
from gramgp.compiler.simd.intrinsics import count_ones, count_trailing_zeros, get_pointer

_ONE = np.uint64(1)
MAX_LEXICASE_WORDS = 128  # 64-bit words, with one bit for each fitness case
MAX_IDLE_DRAWS = 6  # consecutive uninformative cases, after which computing the informative ones is cheaper
MAX_CANDIDATES = 4096  # in one selection event; without a cap, time is quadratic in the population size


class _Workspace(NamedTuple):
    """The buffers of `_select_parents`. A behaviour is a distinct set of failed cases."""

    hash_table: Array  # open addressing; an entry is a behaviour's index plus 1, or 0 if empty
    representatives: Array  # [behaviour]: its program with the lowest loss, and then the smallest size
    by_case: Array  # [case, word]: a bit for each behaviour that fails the case
    candidates: Array  # [word]: a bit for each behaviour that remains
    informative: Array  # [word]: a bit for each case on which the candidates differ
    tile: Array  # [64]: a bit matrix that is being transposed


def compute_lexicase_failures(errors: Array) -> Array:
    """Return where the [program, case] `errors` exceed the case's lowest by more than epsilon.

    A case's epsilon is the median absolute deviation of its errors, over at most 32 evenly spaced programs.
    """
    errors = np.nan_to_num(errors, nan=1e300, posinf=1e300)
    sample = errors[:: len(errors) // 32 + 1]
    sample = sample[sample[:, 0] < 1e300] if sample[:, 0].min() < 1e300 else sample
    return np.asarray(errors > errors.min(0) + np.median(np.abs(sample - np.median(sample, 0)), 0))


def select_by_lexicase(failures: Array, sizes: Array, losses: Array, key: int, selected: Array) -> None:
    """Fill `selected` with parents' indices. `failures` is [program, word], with a bit for each case.

    Programs that fail the same cases are one candidate. A population above `MAX_CANDIDATES` is partitioned,
    and the parts' selections are interleaved so that they mate with each other.
    """
    part_count, word_count = -(-len(failures) // MAX_CANDIDATES), failures.shape[1]
    for part in range(part_count):
        start, end = len(failures) * part // part_count, len(failures) * (part + 1) // part_count
        count, indices = end - start, np.empty(len(selected[part::part_count]), np.int64)
        shapes = (64 * word_count, -(-count // 64)), -(-count // 64), word_count, 64
        hash_table, representatives = np.zeros(2 << count.bit_length(), np.int64), np.empty(count, np.int64)
        work = _Workspace(hash_table, representatives, *[np.empty(shape, np.uint64) for shape in shapes])
        _select_parents(failures[start:end], sizes[start:end], losses[start:end], key ^ part, work, indices)
        selected[part::part_count] = start + indices


@inline
def _find_representatives(failures: Array, sizes: Array, losses: Array, work: _Workspace) -> Any:
    """Fill `work.representatives`, and return the number of behaviours."""
    count, word_count, bits, table = 0, failures.shape[1], get_pointer(failures), work.hash_table
    for program in range(len(failures)):
        digest = np.uint64(0)
        for word in range(word_count):
            digest += mix64(bits[program * word_count + word] + np.uint64(word))
        bucket = np.int64(digest >> np.uint64(32)) & (len(table) - 1)
        while table[bucket]:
            other, differences = work.representatives[table[bucket] - 1], np.uint64(0)
            for word in range(word_count):
                differences |= bits[program * word_count + word] ^ bits[other * word_count + word]
            if not differences:
                if (losses[program], sizes[program]) <= (losses[other], sizes[other]):
                    work.representatives[table[bucket] - 1] = program
                break
            bucket = (bucket + 1) & (len(table) - 1)
        if not table[bucket]:
            work.representatives[count], table[bucket] = program, count + 1
            count += 1
    return count


@inline
def _transpose_bits(tile: Any) -> None:
    """Transpose a matrix of 64 by 64 bits in place, by swapping off-diagonal blocks of halving size."""
    mask, span = np.uint64(0xFFFFFFFF), 32
    while span:
        for block_start in range(0, 64, 2 * span):
            for row in range(block_start, block_start + span):
                swapped = ((tile[row] >> np.uint64(span)) ^ tile[row + span]) & mask
                tile[row] ^= swapped << np.uint64(span)
                tile[row + span] ^= swapped
        span >>= 1
        mask ^= mask << np.uint64(span)


@inline
def _draw_set_bit(stream: RandomStream, words: Any, word_count: Any) -> Any:
    """Return the position of a uniformly drawn set bit of `words`, which must have one."""
    bit_count = 0
    for word in range(word_count):
        bit_count += count_ones(words[word])
    rank, word = random_below(stream, bit_count), 0
    while rank >= count_ones(words[word]):
        rank, word = rank - count_ones(words[word]), word + 1
    bits = words[word]
    for _ in range(rank):
        bits &= bits - _ONE
    return 64 * word + count_trailing_zeros(bits)


@inline
def _draw_informative_case(stream: RandomStream, failures: Array, work: _Workspace, group_count: Any) -> Any:
    """Return a uniformly drawn case that some remaining candidates pass and others fail."""
    word_count, bits, informative = failures.shape[1], get_pointer(failures), get_pointer(work.informative)
    work.informative[:], first_start = 0, -1
    for group in range(group_count):
        members = work.candidates[group]
        while members:
            start = word_count * work.representatives[64 * group + count_trailing_zeros(members)]
            first_start = start if first_start < 0 else first_start
            for word in range(word_count):
                informative[word] |= bits[start + word] ^ bits[first_start + word]
            members &= members - _ONE
    return _draw_set_bit(stream, informative, word_count)


@kernel
@hot
def _select_parents(failures: Array, sizes: Array, losses: Array, key: int, work: Any, out: Array) -> None:
    """Fill `out` with one selection event each. A group is the 64 behaviours of one word of a bitset."""
    count, tile = _find_representatives(failures, sizes, losses, work), get_pointer(work.tile)
    word_count, group_count, stride = failures.shape[1], (count + 63) >> 6, work.by_case.shape[1]
    by_case, candidates = get_pointer(work.by_case), get_pointer(work.candidates)
    for group in range(group_count):
        for word in range(word_count):
            for row in range(64):
                tile[row] = failures[np.uint64(work.representatives[min(64 * group + row, count - 1)]), word]
            _transpose_bits(tile)
            for row in range(64):
                by_case[(64 * word + row) * stride + group] = tile[row]

    for index in range(len(out)):
        stream, remaining, idle_draws = create_stream(key, index), count, 0
        work.candidates[:] = ~np.uint64(0)
        candidates[group_count - 1] >>= np.uint64(-count & 63)
        while remaining > 1:
            is_stalled, passing = idle_draws >= MAX_IDLE_DRAWS + remaining * word_count // 32, 0
            if is_stalled:
                case = _draw_informative_case(stream, failures, work, group_count)
            else:
                case = random_below(stream, 64 * word_count)
            for group in range(group_count):
                passing += count_ones(candidates[group] & ~by_case[case * stride + group])
            idle_draws += 1
            if 0 < passing < remaining:
                for group in range(group_count):
                    candidates[group] &= ~by_case[case * stride + group]
                remaining, idle_draws = passing, MAX_IDLE_DRAWS * is_stalled
        out[index] = work.representatives[_draw_set_bit(stream, candidates, group_count)]
