"""Builds a `ProgramEditor` with its bank, outside a search."""

import numpy as np
from engine_helpers import make_real_dataset

from gramgp.runtime.fitness.thread_scheduler import ChunkScheduler
from gramgp.runtime.screening.bank import enumerate_bank
from gramgp.runtime.screening.operator_tables import build_edit_language
from gramgp.runtime.screening.program_editor import ProgramEditor

ROW_COUNT = 100  # not a multiple of the block width, so that there are rows of padding
_rng = np.random.default_rng(1)
INPUTS = {"x": _rng.uniform(0.5, 3, ROW_COUNT), "z": _rng.uniform(1, 4, ROW_COUNT)}
TARGET = np.exp(INPUTS["x"]) / INPUTS["z"] + INPUTS["z"] * _rng.uniform(0.8, 1.2, ROW_COUNT)
HEADER = "input x, z: real\ntarget y: real\n"


def create_editor(grammar, capacity, loss="mse", thread_count=1):
    """Return an editor for `TARGET` that screens a bank of about `capacity` entries."""
    dataset = make_real_dataset(TARGET, **INPUTS)
    editor = ProgramEditor(build_edit_language(grammar), dataset, loss, ChunkScheduler(thread_count))
    editor.set_bank(enumerate_bank(editor.graph, capacity), None)
    return editor
