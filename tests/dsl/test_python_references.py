"""Tests of opaque types, Python bodies, objectives and the module directory."""

import copy
import pickle
import sys
from pathlib import Path

import pytest

from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.analysis.minimum_costs import compute_expression_size
from gramgp.dsl.analysis.missing_values import find_unguarded_inputs
from gramgp.dsl.analysis.reachability import get_code_references, is_native
from gramgp.dsl.ast.expressions import LetRef, PythonRef
from gramgp.dsl.ast.problem import Objective, Source
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.frontend import bind_problem, read_problem, read_problem_file, read_program
from gramgp.dsl.objectives import read_objective
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError

ANT = """
fn sense() -> bool = python "ant.sense"
fn both(first: Action, second: Action) -> Action = python "ant.both"
let move: Action = python "ant.move"
let twice = both(move, move)
input rest: Action
Code -> if(sense(), Code, Code) | both(Code, Code) | move | twice | rest
maximize python "ant.eaten"
minimize size
type Action
"""


def parse_problem(text):
    return read_problem(Source(text), Path())


def test_opaque_types_are_interned():
    action = parse_problem(ANT).rules[0].type
    assert action is Type("Action") is pickle.loads(pickle.dumps(action)) is copy.deepcopy(action)
    assert f"{action}" == "Action"
    assert (
        action.is_assignable_to(action)
        and not action.is_assignable_to(Type("Other"))
        and not action.is_assignable_to(Type.TEXT)
    )
    assert {type_ for type_ in (*Type, action) if type_.is_native} == {"bool", "int", "real", "category"}


def test_a_python_let_is_a_leaf():
    problem = parse_problem(ANT)
    program = read_program("if(sense(), twice, rest)", problem)
    expanded = expand_lets(program, problem)
    assert problem.lets[0].body == PythonRef("ant.move")
    assert expand_lets(LetRef("move"), problem) == LetRef("move")
    assert print_expression(expanded) == "if(sense(), both(move, move), rest)"
    assert compute_expression_size(program, problem) == compute_expression_size(expanded, problem) == 6
    assert find_derivation(program, problem) == find_derivation(expanded, problem) is not None
    assert find_unguarded_inputs(problem, ["rest"]) == set()


def test_code_references_round_trip_without_import(tmp_path):
    (module_directory := tmp_path / "modules").mkdir()
    (module_directory / "ant.py").write_text("raise SystemExit")
    (module_directory / "ant.gpg").write_text(ANT)
    problem = read_problem_file(module_directory / "ant.gpg")
    assert get_code_references(problem) == ["ant.sense", "ant.both", "ant.move", "ant.eaten"]
    assert problem.objectives == (Objective(True, "python", "ant.eaten"), Objective(False, "size", None))
    assert problem.module_directory == module_directory.resolve()
    assert "folder" not in print_problem(problem, module_directory)
    saved = print_problem(problem, tmp_path / "out")
    assert saved.startswith('folder "../modules"\n')
    assert read_problem(Source(saved), tmp_path / "out") == problem
    assert str(module_directory) not in sys.path


def test_module_directory_is_none_without_code():
    assert parse_problem('folder "elsewhere"\nE -> 1\nminimize size').module_directory is None


def test_binding_preserves_module_directory(tmp_path):
    problem = read_problem(
        Source('target y: real\nfn f(a: real) -> real = python "m.f"\nE -> f(x)'), tmp_path
    )
    assert bind_problem(problem, {"x": Type.REAL, "y": Type.REAL}).module_directory == tmp_path.resolve()


def test_problem_without_target_is_not_unbound():
    assert not parse_problem('E -> 1\nminimize python "m.f"').is_unbound
    assert parse_problem("target y: real\nE -> x\nminimize loss\nminimize size").is_unbound


def test_objective_and_type_keywords_are_valid_names():
    problem = parse_problem(
        "input type, python, minimize, size: real\nfolder -> type + python * minimize - size"
    )
    assert parse_problem(print_problem(problem)) == problem


@pytest.mark.parametrize(
    ("text", "native"),
    [
        ('input x: real\nE -> x\nminimize python "m.f"', True),
        ('fn f() -> int = python "m.f"\nE -> 1', True),
        ('fn f() -> int = python "m.f"\nE -> f()', False),
        ('let k: real = python "m.k"\nE -> k', False),
        ('E -> "a"', False),
        ("input t: text\nE -> t == t", False),
        ('E -> "{integer(1, 2)}" == "1"', False),
    ],
)
def test_is_native(text, native):
    assert is_native(parse_problem(text)) == native


@pytest.mark.parametrize(
    ("spec", "kind", "reference"),
    [
        ("size", "size", None),
        ("m.f", "python", "m.f"),
        ("python.f", "python", "python.f"),
        ("python:a.b.f", "python", "a.b.f"),
        ('python "m.f"', "python", "m.f"),
        ('command "prog a.txt"', "command", "prog a.txt"),
        ("command:./prog 'a b'", "command", "./prog 'a b'"),
        ('command:"my prog"', "command", '"my prog"'),
    ],
)
def test_objectives_from_the_command_line(spec, kind, reference):
    assert read_objective(spec, True) == Objective(True, kind, reference)


@pytest.mark.parametrize("spec", ["", "fitness", "python:f", "command:", "command:a 'b", "./score.sh"])
def test_invalid_objectives_are_rejected(spec):
    with pytest.raises(GramgpError):
        read_objective(spec, False)
