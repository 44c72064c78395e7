"""Optimizes LLVM IR, emits its object code, and loads that into this process."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

import llvmlite.binding as llvm
from numba.core.registry import cpu_target

_loaded_symbols: set[str] = set()


class Linkage(Enum):
    """How a compiled function is called."""

    INLINE = auto()  # by inclusion in its callers
    SUBROUTINE = auto()  # by its symbol or address
    KERNEL = auto()  # from Python


def compile_object_code(sources: Sequence[str], symbol: str, is_hot: bool) -> bytes:
    """Return the object code of the LLVM modules in `sources`, of which only `symbol` is exported.

    Unless `is_hot`, loops are neither vectorized nor unrolled, which halves the time to compile them.
    """
    machine, context = cpu_target.target_context.codegen()._tm, llvm.create_context()
    module, *others = (llvm.parse_assembly(source, context) for source in sources)
    for other in others:
        module.link_in(other)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = llvm.Linkage.private  # the loader would give an internal symbol to other code too
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=3 if is_hot else 1)
    options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = is_hot
    cleanup = llvm.create_new_module_pass_manager()
    cleanup.add_dead_code_elimination_pass()  # or the optimizer would first split unused loads of aggregates
    cleanup.run(module, llvm.create_pass_builder(machine, options))
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))


def load_object_code(objects: Mapping[str, bytes]) -> int:
    """Load those of `objects`, by exported symbol, that are not loaded. Return the last symbol's address."""
    engine = cpu_target.target_context.codegen()._engine._ee
    for symbol, code in objects.items():
        if symbol not in _loaded_symbols:
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            _loaded_symbols.add(symbol)
    engine.finalize_object()
    return int(engine.get_function_address(symbol))
