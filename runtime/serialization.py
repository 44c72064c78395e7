"""Conversion between the typed states of a search and the plain data of spec/checkpoint.md.

A state is a frozen attrs class. Its fields are stored under their own names, unless they have a `Key`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from typing import Any

import attrs
import numpy as np
lazy import cattrs

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import COPY_STRIDE, LEVEL_UNIT, Population, Tree, build_population
from gramgp.compiler.ir.production_tables import CLASS_VALUE


class Key(str):
    """The stored name of a field, written as `Annotated[int, Key("name")]`."""


@attrs.frozen(eq=False)
class ProgramsState:
    """The arrays of a `Population`, without padding. `values` is empty if the grammar draws no values."""

    nodes: Array
    values: Array
    starts: Array
    losses: Array


type PopulationReader = Callable[[ProgramsState], Population]


@cache
def _get_converter() -> cattrs.Converter:
    """Return the converter that applies each field's `Key` and leaves NumPy arrays as they are."""
    converter, gen = cattrs.Converter(), cattrs.gen

    def get_renames(cls: type) -> dict[str, Any]:
        keys = {field.name: getattr(field.type, "__metadata__", ()) for field in attrs.fields(cls)}
        return {name: cattrs.override(rename=str(key[0])) for name, key in keys.items() if key}

    def create_structure_hook(cls: type) -> Callable[[Any, type], Any]:
        structure: Any = gen.make_dict_structure_fn(cls, converter, **get_renames(cls))
        # `**` rejects a string, which would get the defaults. `wraps` keeps the renames that unions need.
        return wraps(structure)(lambda data, _: structure({**data}, cls))

    converter.register_structure_hook_factory(attrs.has, create_structure_hook)
    converter.register_unstructure_hook_factory(
        attrs.has, lambda cls: gen.make_dict_unstructure_fn(cls, converter, **get_renames(cls))
    )
    converter.register_structure_hook_func(lambda kind: kind == Array, lambda value, _: np.asarray(value))
    return converter


def unstructure_state(state: object) -> Any:
    """Return `state` as dicts with the stored keys, lists, tuples, scalars and NumPy arrays."""
    return _get_converter().unstructure(state)


def structure_state[State](data: object, cls: type[State]) -> State:
    """Build a `cls` from unstructured `data`. Raise ValueError naming each missing or invalid field."""
    try:
        return _get_converter().structure(data, cls)
    except cattrs.BaseValidationError as error:
        raise ValueError("; ".join(cattrs.transform_error(error, "state"))) from None


def serialize_programs(programs: Population | Sequence[Tree], grammar: CompiledGrammar) -> ProgramsState:
    """Return the state of `programs`. It shares the arrays of a population, which must not change later."""
    population = programs if isinstance(programs, Population) else build_population(programs)
    end = population.starts[-1]
    values = population.values[: end if grammar.tables.has_values else 0]
    return ProgramsState(population.nodes[:end], values, population.starts, population.losses)


def deserialize_programs(
    state: ProgramsState,
    grammar: CompiledGrammar,
    production_map: Array | None = None,
    allows_subtrees: bool = False,
) -> Population:
    """Return the population in `state`. `production_map` maps its production indices to those of `grammar`.

    Kernels do not check their arguments, so this raises ValueError or IndexError unless every program
    derives from `grammar` within its limits: from the start symbol, or from any if `allows_subtrees`.
    """
    nodes, starts = np.asarray(state.nodes, np.int32), np.array(state.starts, np.int64)
    if production_map is not None:
        nodes = (nodes - nodes % LEVEL_UNIT + production_map[nodes % LEVEL_UNIT]).astype(np.int32)
    values = np.asarray(state.values, np.float64) if grammar.tables.has_values else np.zeros(len(nodes))
    productions, levels = grammar.productions[nodes % LEVEL_UNIT], nodes // LEVEL_UNIT
    roots = np.flatnonzero(levels == 0)
    has_valid_starts = np.array_equal(starts, [*roots, len(nodes)]) and not starts[0]
    has_valid_roots = allows_subtrees or not productions["symbol"][roots].any()
    if not (has_valid_starts and has_valid_roots and _is_valid_forest(productions, levels, grammar)):
        raise ValueError("a program does not derive from the grammar")
    sizes = np.add.reduceat(productions["size"].astype(np.int64), roots)
    size, depth = sizes.max(initial=0), (levels - productions["drawn"]).max(initial=0)
    if size > grammar.limits.size or depth > grammar.limits.depth:
        raise ValueError(f"program size {size} or depth {depth} exceeds {grammar.limits}")
    if not ((values >= 0) & (values <= productions["high"]))[productions["value"] == CLASS_VALUE].all():
        raise ValueError("a program holds a class index that is out of range")
    losses, padding = validate_array_shape("losses", state.losses, len(sizes)), (0, COPY_STRIDE)
    return Population(np.pad(nodes, padding), np.pad(values, padding), starts, sizes, losses)


def _is_valid_forest(productions: Array, levels: Array, grammar: CompiledGrammar) -> bool:
    """Return whether nodes in preorder, with these `productions` and `levels`, form derivation trees.

    In level order, the k-th node that is not a root must fill the k-th slot: it has that slot's symbol,
    and the slot's owner is the nearest preceding node of the level above.
    """
    order = levels.astype(np.int16).argsort(kind="stable")
    first_slots = productions["first_slot"][order].astype(np.int64)
    counts = productions["end_slot"][order] - first_slots
    parents, children = np.repeat(order, counts), order[np.count_nonzero(levels == 0) :]
    slots = np.arange(len(parents)) + np.repeat(first_slots - counts.cumsum() + counts, counts)
    keys = (levels.astype(np.int64) << 40 | np.arange(len(levels)))[order]
    preceding = order[keys.searchsorted(keys[len(keys) - len(children) :] - (1 << 40)) - 1]
    return (
        np.array_equal(preceding, parents)
        and np.array_equal(productions["symbol"][children], grammar.tables.slots[slots, 0])
        and np.array_equal(levels[children], levels[parents] + 1)
    )


def validate_array_shape(name: str, values: Array, *shape: int, dtype: Any = np.float64) -> Array:
    """Return a copy of `values` as `dtype`. Raise ValueError unless it has `shape`; -1 matches any length."""
    if values.ndim != len(shape) or any(size not in (-1, values.shape[i]) for i, size in enumerate(shape)):
        raise ValueError(f"{name}: expected shape {shape}, got {values.shape}")
    return values.astype(dtype)


def require_valid_fields(validity: Mapping[str, object]) -> None:
    """Raise ValueError, which names the first field whose value in `validity` is false."""
    for name, is_valid in validity.items():
        if not is_valid:
            raise ValueError(f"`{name}` has a wrong length, or a value that is out of range")
