"""Typed states convert to and from the keys that checkpoints store."""

import pytest
from searches import SEARCHES

from gramgp.runtime.search.state import RunState
from gramgp.runtime.serialization import structure_state, unstructure_state
from gramgp.training.bound_problem import bind_data


@pytest.fixture
def stored_state():
    """The unstructured state of a run with a custom fitness, CMA-ES and a learnt grammar."""
    search = SEARCHES["custom"]
    overrides = {"population": 12, "generations": 3, "tuning": 1, "bias": "refine", "stop_at": None}
    with bind_data(search["problem"], fitness=search["fitness"]).create_run(1, overrides) as run:
        list(run.iterate_generations())
        return unstructure_state(run.get_state())


def test_a_state_has_the_keys_of_the_specification(stored_state):
    [island] = stored_state["islands"]
    search = island["search"]
    for part, expected in [
        (stored_state, "seconds history islands migration told boosting"),
        (stored_state["history"], "rows stride"),
        (island, "search rows emigrants"),
        (
            search,
            "generation evaluations keys learnt archive main scouting adapter scorer hard_cases "
            "alternative_archive learnt_subtrees counterexamples semantic calibration visited "
            "concise_programs exhaustion",
        ),
        (search["learnt"], "refinements weights"),
        (search["archive"], "nodes values starts losses"),
        (search["main"], "age population fitness immigrants failures scores price distinct"),
        (search["scouting"], "lows spent scout"),
        (search["adapter"], "random strategies current"),
        (search["adapter"]["strategies"][0], "tree losses covariance units spread success path"),
        (search["scorer"], "front scores front_seeds averages seeds setbacks lacks_cases"),
        (search["scorer"]["averages"], "halves squares repeats"),
    ]:
        assert set(part) == set(expected.split())


def test_an_invalid_state_raises_an_error_that_names_its_fields(stored_state):
    del stored_state["told"]
    stored_state["islands"][0]["search"]["generation"] = "many"
    with pytest.raises(
        ValueError, match=r"search\.generation.*required field missing @ state\.last_reported"
    ):
        structure_state(stored_state, RunState)
