"""Tests that a saved `learnt.gpg` loads, whatever the best program was."""

import pytest

import gramgp
from gramgp.dsl.frontend import read_source
from gramgp.dsl.printing.formatter import format_source


@pytest.mark.parametrize(
    ("grammar", "settings", "start_count"),
    [
        ('S -> "n={N * 10}" | "{S},{S}"\nN -> 1 | 2', {"max_size": 10}, 0),
        ('S -> "n={N}" | "{S},{S}"\nN -> 1 | 2', {"max_size": 10}, 1),
        (
            f"S -> F\nF -> {'sin(' * 150}E{')' * 150}\nE -> {'cos(' * 150}1.0{')' * 150}",
            {"max_size": 1000},
            0,
        ),
    ],
)
def test_start_that_the_parser_would_reject_is_omitted(grammar, settings, start_count, tmp_path):
    options = {"seed": 1, "generations": 3, "population": 10, "maximize": True, **settings}
    gramgp.evolve(gramgp.parse(grammar), fitness=lambda program: program.size, out=tmp_path, **options)
    assert len(gramgp.load(tmp_path / "learnt.gpg").starts) == start_count


def test_saved_grammars_are_formatted(tmp_path):
    problem = gramgp.parse('Sentence -> "{C}{C}"\nC -> "a" | "b"')
    gramgp.evolve(problem, fitness=lambda _: 1, out=tmp_path, seed=1, generations=1, population=10)
    for source in map(read_source, (tmp_path / "learnt.gpg", tmp_path / "problem.gpg")):
        assert format_source(source) == source.text
