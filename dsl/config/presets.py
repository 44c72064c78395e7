"""The values of each `preset`: the settings of the papers that gramgp reproduces."""

from typing import Any

from gramgp.dsl.config.settings import MAX_DEPTH, MAX_SIZE

_PAPER_SETTINGS = {
    "bias": "off",
    "pool": "best",
    "simplify": False,
    "recommend": "loss",
    "sample": None,
    "nesting_mutation": 0.0,
    "crossover": 0.9,
    "max_size": MAX_SIZE,
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "whigham": {
        **_PAPER_SETTINGS,
        "population": 500,
        "generations": 50,
        "selection": "proportionate",
        "elites": 0,
        "mutation": 0.0,
        "point_mutation": 0.0,
        "mutation_depth": MAX_DEPTH,
        "max_depth": 8,
        "initial_depths": (3, 8),
        "newcomer_depths": (8, 8),
        "replacement": 0.1,
        "bias": "weighted",
    },
    "zhang": {
        **_PAPER_SETTINGS,
        "population": 200,
        "generations": 200,
        "stop_at": None,
        "selection": "tournament",
        "tournament_size": 7,
        "parsimony": "occam",
        "elites": 1,
        "mutation": 0.1,
        "point_mutation": 1.0,
        "max_depth": 17,
        "initial_depths": (2, 6),
        "experts": 5,
    },
}
