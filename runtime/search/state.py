"""The schema of a run's state in `checkpoint.zip`, as spec/checkpoint.md defines it.

Islands are also sent between threads and machines in this form.
"""

from typing import Annotated, Any

from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.runtime.boosting.records import TrainerState
from gramgp.runtime.fitness.custom.evaluator import CustomEvaluatorState
from gramgp.runtime.fitness.evaluator import EvaluatorState
from gramgp.runtime.learning.learnt_subtrees import LearntSubtreesState
from gramgp.runtime.learning.online_bias import LearnerState
from gramgp.runtime.optimization.cma_es import CmaState
from gramgp.runtime.screening.screened_search import ScreenedSearchState
from gramgp.runtime.search.deme import DemeState
from gramgp.runtime.search.history import GenerationStatistics, History
from gramgp.runtime.serialization import Key, ProgramsState


@frozen(eq=False)
class RestartDemeState:
    """A restart population in progress, with its size limit."""

    max_size: int
    deme: DemeState
    archive: ProgramsState


@frozen(eq=False)
class RestartState:
    """The state of `RestartStrategy`."""

    recent_losses: Annotated[list[float], Key("lows")]
    spent_generations: Annotated[int, Key("spent")]
    current: Annotated[RestartDemeState | None, Key("scout")]


@frozen(eq=False)
class CmaEsState:
    """The state of `CmaEsStrategy`. `current` is an index into `optimizers`."""

    generator: Annotated[dict[str, Any], Key("random")]
    optimizers: Annotated[list[CmaState], Key("strategies")]
    current: int | None


@frozen(eq=False)
class SemanticState:
    """The state of `SemanticStrategy`: its explorations, refinements and any compressions, and a schedule."""

    schedule: Array
    searches: list[ScreenedSearchState]


@frozen(eq=False)
class CalibrationState:
    """The program to which a robust loss is calibrated, and the robust scale of its residuals."""

    error_scale: float
    reference: ProgramsState


@frozen(eq=False)
class ExhaustionState:
    """The state of `ExhaustionStrategy`. The first two fields date from the start of the stagnation."""

    losses: Array
    avoids_poles: bool
    stagnant_generations: int
    structures: Array


@frozen(eq=False)
class Migrants:
    """An island's archive, with the learnt productions that its programs may use."""

    archive: ProgramsState
    learner: Annotated[LearnerState | None, Key("learnt")]


@frozen(eq=False)
class SearchState:
    """The state of a `SearchContext`, with one more field for each strategy that has a state."""

    generation: int
    evaluations: int
    key_generator: Annotated[tuple[int, ...], Key("keys")]
    learner: Annotated[LearnerState | None, Key("learnt")]
    archive: ProgramsState
    main_deme: Annotated[DemeState, Key("main")]
    evaluator: Annotated[EvaluatorState | CustomEvaluatorState, Key("scorer")]
    hard_rows: Annotated[Array | None, Key("hard_cases")] = None
    restarts: Annotated[RestartState | None, Key("scouting")] = None
    semantic: SemanticState | None = None
    cma_es: Annotated[CmaEsState | None, Key("adapter")] = None
    alternative_archive: ProgramsState | None = None  # with `loss = auto`; its losses are `relative_mse`
    learnt_subtrees: LearntSubtreesState | None = None
    counterexamples: Array | None = None  # the state of `BitScreeningStrategy`
    calibration: CalibrationState | None = None
    visited: Array | None = None  # the state of `NoveltyFilter`
    concise_programs: ProgramsState | None = None
    exhaustion: ExhaustionState | None = None


@frozen(eq=False)
class IslandState:
    """One island. `rows` lead from the last generation in the run's history to the island's own."""

    search: SearchState | None = None  # None until the island's first generation is complete
    rows: tuple[GenerationStatistics, ...] = ()
    migrants: Annotated[Migrants | None, Key("emigrants")] = None  # to be added before its next generation


@frozen(eq=False)
class BoostingState:
    """The state of a run with `pool = boosting`, which has no islands."""

    evaluations: int
    trainer: TrainerState


@frozen(eq=False)
class RunState:
    """The state of a run between two generations. A single population is stored as one island."""

    seconds: float
    history: History
    islands: list[IslandState]
    next_migration: Annotated[float, Key("migration")]
    last_reported_generation: Annotated[int, Key("told")]
    boosting: BoostingState | None = None
