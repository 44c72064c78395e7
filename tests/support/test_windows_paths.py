"""Backslashes in commands, and paths on another drive."""

import ntpath
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest

import gramgp
from gramgp.dsl.objectives import merge_objectives, read_objective
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.support import paths


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        (r"C:\tools\score.exe", [r"C:\tools\score.exe"]),
        (r"C:\\tools\\score.exe", [r"C:\tools\score.exe"]),
        (r"C:\tools\run.exe --data=..\new\.cache", [r"C:\tools\run.exe", r"--data=..\new\.cache"]),
        (r"python bin\run.py", ["python", r"bin\run.py"]),
        (r"'C:\Program Files\new.exe' -v", [r"C:\Program Files\new.exe", "-v"]),
        (r"\"C:\Program Files\new.exe\" -v", [r"C:\Program Files\new.exe", "-v"]),
        (r"\\host\share\run.exe", [r"\\host\share\run.exe"]),
        (r"python -c 'if X:\n print(1)'", ["python", "-c", "if X:\n print(1)"]),
        (r"./my\\ caf\u00e9 \\; a\\\\b", ["./my café", ";", r"a\b"]),
    ],
)
def test_command_keeps_path_separators_and_posix_escapes(literal, expected):
    problem = gramgp.parse(f'S -> "a" | "b"\nminimize command "{literal}"')
    assert paths.split_command(problem.objectives[0].reference) == expected
    assert gramgp.parse(print_problem(problem)).objectives == problem.objectives


@pytest.mark.parametrize("spec", [r"command:C:\tools\score.exe", r'command "C:\tools\score.exe"'])
def test_command_line_objective_starts_the_path_as_written(spec):
    problem = gramgp.parse('S -> "a" | "b"')
    problem = merge_objectives(problem, [read_objective(spec, maximize=False)])
    with pytest.raises(gramgp.GramgpError, match=r"cannot start `C:\\tools\\score\.exe`"):
        gramgp.evolve(problem, generations=0)


@pytest.mark.parametrize(("path", "expected"), [(r"D:\t.csv", "D:/t.csv"), (r"C:\t.csv", "../t.csv")])
def test_path_on_another_drive_stays_absolute(path, expected, monkeypatch):
    monkeypatch.setattr(paths, "os", SimpleNamespace(path=ntpath))
    monkeypatch.setattr(paths, "Path", PureWindowsPath)
    directory = SimpleNamespace(resolve=lambda: PureWindowsPath(r"C:\out"))
    assert paths.format_relative_path(PureWindowsPath(path), directory) == expected
