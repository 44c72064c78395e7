"""Reading and writing `checkpoint.zip`, as spec/checkpoint.md defines it. Reading executes no stored code."""

import io
import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from attrs import field, frozen

from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.config.settings import read_settings
from gramgp.dsl.printing.problem_printer import print_without_paths
from gramgp.loading import parse
from gramgp.metrics.cross_validation import CrossValidation
from gramgp.persistence.format_version import reject_newer_version
from gramgp.persistence.output_directory import CHECKPOINT_FILE
from gramgp.runtime.search.state import RunState
from gramgp.runtime.serialization import Key, structure_state, unstructure_state
from gramgp.support.errors import GramgpError
from gramgp.support.version import __version__

FORMAT, VERSION = "gramgp checkpoint", 2
_STORED_DTYPES = {"int32": "<i4", "int64": "<i8", "uint64": "<u8", "float64": "<f8"}


@frozen
class TestFitnessRecord:
    """The SPEC of a test fitness, and its directory from the checkpoint's. A Python object has neither."""

    spec: str | None
    directory: str | None


@frozen(kw_only=True, eq=False)
class Checkpoint:
    """The state of a run between two generations, with what identifies its problem, data and settings."""

    seed: int
    override_texts: Annotated[dict[str, str], Key("chosen")]
    setting_texts: Annotated[dict[str, str], Key("settings")]
    problem_text: Annotated[str, Key("problem")]  # from `print_without_paths`
    dataset_digest: Annotated[str, Key("cases")]
    split_version: int = 1
    test_path: Annotated[str | None, Key("test")]  # relative to the checkpoint's directory
    fitness: dict[str, bool] | None  # {"maximize": ...} if the fitness was a Python object
    mapping_keys: dict[str, tuple[str, ...]] = field(factory=dict)  # see `MappingKeys`
    test_fitness: TestFitnessRecord | None = None
    cv: CrossValidation | None = None  # measured under the run's settings, before its search
    state: RunState

    @property
    def overrides(self) -> dict[str, object]:
        """The settings that the run's caller specified."""
        return read_settings(self.override_texts)

    @property
    def settings(self) -> dict[str, object]:
        """All of the run's settings. Format version 1 lacks some, which then had only one value."""
        return read_settings(
            {"sampling": "uniform", "survival": "generational", "surrogate": "false"} | self.setting_texts
        )

    def has_problem(self, problem: Problem) -> bool:
        """Return whether `problem` is the run's problem, disregarding comments, layout and paths."""
        return print_without_paths(parse(self.problem_text)) == print_without_paths(problem)


def encode_checkpoint(checkpoint: Checkpoint) -> bytes:
    """Return the bytes of the ZIP file that holds `checkpoint`."""
    content = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    arrays, file = io.BytesIO(), io.BytesIO()

    def encode_numpy_value(value: Any) -> object:
        """Return a scalar as a Python number. Append an array to `arrays`, and return its descriptor."""
        if not isinstance(value, np.ndarray):
            return value.item()
        descriptor = {"array": value.dtype.name, "shape": value.shape, "offset": arrays.tell()}
        arrays.write(value.astype(_STORED_DTYPES[value.dtype.name], copy=False).tobytes())
        return descriptor

    text = json.dumps(content | unstructure_state(checkpoint), default=encode_numpy_value)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("state.json", text)
        archive.writestr("arrays", arrays.getbuffer())
    return file.getvalue()


def read_checkpoint(directory: Path) -> Checkpoint:
    """Return the checkpoint in `directory`. Raises GramgpError if it is absent, damaged or too new."""
    if not (path := directory / CHECKPOINT_FILE).is_file():
        nested = min(directory.glob(f"*/{CHECKPOINT_FILE}"), default=None)
        hint = f"; each of its runs has one, such as {nested.parent}" if nested else ""
        raise GramgpError(f"there is no checkpoint in {directory}{hint}")
    with report_damage(directory), zipfile.ZipFile(path) as archive:
        header = json.loads(text := archive.read("state.json"))
        if header["format"] != FORMAT or not isinstance(header["version"], int):
            raise ValueError("it is not a checkpoint")
        reject_newer_version(header, VERSION, path)
        arrays = archive.read("arrays")
        content = json.loads(text, object_hook=lambda mapping: _decode_array(mapping, arrays))
        return structure_state(content, Checkpoint)


@contextmanager
def report_damage(directory: Path) -> Iterator[None]:
    """Convert any other exception of the block to a GramgpError about the checkpoint in `directory`."""
    try:
        yield
    except GramgpError:
        raise
    except Exception as error:
        raise GramgpError(f"{directory / CHECKPOINT_FILE} is damaged: {error}") from None


def _decode_array(mapping: dict[str, Any], arrays: bytes) -> Any:
    """Return the array in `arrays` that `mapping` describes, or `mapping` itself if it is no descriptor."""
    if mapping.keys() != {"array", "shape", "offset"}:
        return mapping
    dtype, shape = mapping["array"], mapping["shape"]
    flat = np.frombuffer(arrays, _STORED_DTYPES[dtype], math.prod(shape), mapping["offset"])
    return flat.reshape(shape).astype(dtype)
