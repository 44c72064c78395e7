"""A module from `gramgp compile` is standalone and typed, and its programs behave as the engine's do."""

import ast
import math
import random
import subprocess
import sys
from collections import Counter
from itertools import product
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from commands import invoke_command, write_table
from grammar_strategies import problems, text_problems
from hypothesis import given, settings
from hypothesis import strategies as st

import gramgp
from gramgp.dsl.analysis.minimum_costs import compute_minimum_sizes
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.exports.grammar_module import emit_grammar_module
from gramgp.grammars.ant import food_eaten
from gramgp.programs import compile_problem

INPUTS = "input x: real\ninput n: int\ninput p: bool\ninput c: category\n"
ROWS = list(product([None, -1.5, 0.0, 4.0], [None, 0, 3], [None, False, True], [None, "a", 2.0]))
USER_MODULE = """
calls = []
scale, unit = 2.5, ["unit"]

def root(a):
    calls.append(a)
    return a**0.5 if a >= 0 else None

def describe(n, p, c):
    return f"{n!r} {p!r} {c!r}"

def pair(a, b):
    return [a, b]

def count(items):
    return str(items).count("unit")

def classify(text):
    return len(text) if len(text) % 3 else None
"""
RUN_WITHOUT_GRAMGP = """
import sys
sys.modules["gramgp"] = None
for module in map(__import__, sys.argv[1:]):
    print(program := module.generate(1), program(*[1] * len(module.GRAMMAR.inputs)))
"""
GRAMMARS = {
    "categories": INPUTS
    + """
        fn pick(test: bool, a: category) -> category = if(not test, a, "b")
        C -> c | "a" | "2" | <2> if(B, C, C) | fill(C, C) | pick(B, C)
        B -> p | C == C | C != C | missing(C) | fill(B, B) | B and B | B or B | x < n
    """,
    "int_in_real_rule": INPUTS + "E -> E // E | E % E | -E | E ** 2 | n | x | integer(-1, 1)",
    "functions": INPUTS + "E -> erf(E) | sigmoid(E) | asin(E) | -E | E * E | sign(n) | x | pi",
    "python": INPUTS
    + """
        type Items
        fn root(a: real) -> real = python "user_module.root"
        fn describe(n: int, p: bool, c: category) -> text = python "user_module.describe"
        fn pair(a: Items, b: Items) -> Items = python "user_module.pair"
        fn count(items: Items) -> int = python "user_module.count"
        fn classify(t: text) -> category = python "user_module.classify"
        fn safe_root(a: real) -> real = if(a > 0, root(a), 0)
        let scale: real = python "user_module.scale"
        let unit: Items = python "user_module.unit"
        E -> x | N | scale | root(E) | safe_root(E) | fill(E, E) | if(missing(classify(T)), E, 1)
        N -> n | N // N | count(I)
        I -> unit | pair(I, I) | if(p, I, I)
        T -> describe(N, p, c) | "{x}{T}"
    """,
    "computed_text": INPUTS
    + r"""
        fn show(a: real) -> text = "<{a}>"
        S -> "{V}" | "if {x + 1}:\n  {S}\n{{{S}}}" | show(N) | if(x > 0, S, "'{fill(c, 'b')}\"") | "{N}\n{S}"
        V -> x | n
        N -> n | n + 1 | integer(1, 3)
    """,
    "deep": INPUTS + f"let long = {' + '.join('x' * 190)}\nE -> long | {' + '.join(['N'] * 195)}\nN -> n | 1",
    "special_characters": '''
        input `x'); 1 / 0 # \\`, λ: real
        type Ünit
        fn `a b`(`if`: real) -> real = -`if`
        let `"""` = λ + 1
        `"""
raise SystemExit #` -> `x'); 1 / 0 # \\` + é | `a b`(`"""`) | if("\\n\\"{λ}\\\\" == "\\u2028", 1, type)
        é -> 1
        type: real -> λ
    ''',
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("user_module.py").write_text(USER_MODULE)
    yield
    sys.modules.pop("user_module", None)


def execute_module(source):
    exec(source, vars(module := ModuleType("compiled")))
    return module


def compile_module(problem, data=None):
    return execute_module(emit_grammar_module(compile_problem(problem, data, trust=False)))


def load_grammar(text):
    Path("grammar.gpg").write_text(text, "utf-8")
    return gramgp.load("grammar.gpg")


def compute_depth(node):
    return 1 + max(map(compute_depth, node.children), default=0) if isinstance(node, Derivation) else 0


def call_or_get_error(program, row):
    try:
        return program(*row)
    except ValueError as error:
        return type(error).__name__


def approximate_numbers(values):
    return [pytest.approx(x, rel=1e-9, nan_ok=True) if isinstance(x, float) else x for x in values]


def assert_evaluates_as_engine(program, problem, rows):
    """Compare `program` with the engine's parse of its text: the value and its type, for rows and arrays."""
    if problem.is_text:  # `parse_program` would take the expression for the output text
        extended = gramgp.parse(f"{print_problem(problem)}Reference: text -> {program.source}")
        reference = gramgp.Program(extended.rules[-1].productions[0].body, problem)
    else:
        reference = gramgp.parse_program(str(program), problem)
    expected = [call_or_get_error(reference, row) for row in rows]
    actual = [call_or_get_error(program, row) for row in rows]
    assert actual == approximate_numbers(expected), str(program)
    assert list(map(type, actual)) == list(map(type, expected)), str(program)
    if problem.inputs and "UndefinedValueError" not in expected:
        outputs = program(*map(list, zip(*rows, strict=True))).tolist()
        assert outputs == approximate_numbers(expected), str(program)
    if "{" not in str(program) and not problem.is_text:  # printing merges nested templates
        assert (str(program), program.size) == (str(reference), reference.size)
        assert [variable.name for variable in program.inputs] == [x.name for x in reference.inputs]


def assert_frequencies(values, weights):
    """Assert that each value's count is within 4.5 standard deviations of what its weight implies."""
    counts, total = Counter(values), sum(weights.values())
    assert counts.keys() <= {value for value, weight in weights.items() if weight}
    for value, weight in weights.items():
        mean = counts.total() * weight / total
        assert abs(counts[value] - mean) <= 4.5 * math.sqrt(mean * (1 - weight / total)), counts


@settings(max_examples=40)
@given(problems(), st.integers(0, 2**32))
def test_programs_derive_within_the_limits_and_evaluate_as_the_engines(problem, seed):
    module = compile_module(problem)
    max_size = compute_minimum_sizes(problem)[problem.rules[0].name] + 25
    sampler = module.Sampler(seed, max_depth=4, max_size=max_size)
    rows = [(True, False, 2, 0.75, 3.0), (False, None, -3, -2.0, 0.5), (None, True, 0, None, 9.0)]
    for program in (module.generate(sampler) for _ in range(4)):
        derivation = find_derivation(gramgp.parse_program(str(program), problem).expression, problem)
        assert 1 <= compute_depth(derivation) <= 4 + 1 and program.size <= max_size
        assert_evaluates_as_engine(program, problem, rows)


@settings(max_examples=25)
@given(text_problems(), st.integers(0, 2**32))
def test_text_programs_derive_from_the_grammar(problem, seed):
    module = compile_module(problem)
    program = module.generate(module.Sampler(seed, max_depth=3))
    start = gramgp.parse_program(str(program), problem)
    assert find_derivation(start.expression, problem) and program() == str(program) == str(start)


@settings(max_examples=10)
@given(st.lists(st.sampled_from([0, 0.25, 1, 3, 10]), min_size=3, max_size=3), st.integers(0, 2**32))
def test_productions_follow_their_weights(weights, seed):
    problem = gramgp.parse('S -> <{}> "a{{S}}" | <{}> "b" | <{}> "c" | "d"'.format(*weights))
    module, rng = compile_module(problem), random.Random(seed)
    texts = [str(module.generate(rng)) for _ in range(400)]
    weights_by_letter = dict(zip("abcd", [*weights, 1], strict=True))
    assert_frequencies((text[0] for text in texts), weights_by_letter)
    assert_frequencies((text[1] for text in texts if len(text) > 1), weights_by_letter)


@pytest.mark.parametrize(
    ("limit", "weights"),
    [
        ("max_depth = 1", {"x": 2, "-x": 1, "x + x": 5}),
        ("max_size = 2", {"x": 2, "-x": 1}),
    ],
)
def test_limits_exclude_productions_and_keep_the_other_weights(limit, weights):
    module = compile_module(gramgp.parse(f"input x: real\nE -> <5> E + E | -E | <2> x\nset {limit}"))
    assert_frequencies((str(module.generate(seed)) for seed in range(600)), weights)
    with pytest.raises(ValueError, match="no program of 'E' fits"):
        module.generate(module.Sampler(max_size=0))


def test_random_terminals_cover_their_domains():
    rules = "S -> A + B + C + D\nA -> const(2, 3)\nB -> const(5, inf)\nC -> integer(-1, 1)\nD -> column(real)"
    module, rng = compile_module(gramgp.parse(INPUTS + rules)), random.Random(0)
    draws = {name: [str(generate(rng)) for _ in range(300)] for name, generate in module.GENERATORS.items()}
    assert_frequencies((int(float(text) * 4) for text in draws["A"]), dict.fromkeys(range(8, 12), 1))
    assert min(map(float, draws["B"])) >= 5 and max(map(float, draws["B"])) > 15
    assert_frequencies(draws["C"], dict.fromkeys(["-1", "0", "1"], 1))
    assert_frequencies(draws["D"], {"x": 1, "n": 1})


@pytest.mark.parametrize(
    "name", ["categories", "int_in_real_rule", "functions", "python", "computed_text", "deep"]
)
def test_every_kind_of_grammar_evaluates_as_the_engine(name):
    problem = load_grammar(GRAMMARS[name])
    module, rng = compile_module(problem), random.Random(0)
    for _ in range(4 if name == "deep" else 40):
        program = module.generate(module.Sampler(rng, max_depth=4, max_size=400))
        assert_evaluates_as_engine(program, problem, rng.sample(ROWS, 6))


def test_python_functions_are_called_only_where_their_value_matters():
    rules = "E -> if(x > 0, root(x), fill(-1, root(-x))) + if(x < 9 or root(1) > 0, 0, 1)"
    declarations = 'input x: real\nfn root(a: real) -> real = python "user_module.root"\n'
    module = compile_module(load_grammar(declarations + rules))
    assert module.generate()([4, -4]).tolist() == [2, -1]
    assert sys.modules["user_module"].calls == [4.0]


def test_documented_names_and_calls():
    module, problem = execute_module(invoke_command("compile kinetics").stdout), gramgp.load("kinetics")
    assert list(module.GENERATORS) == [rule.name for rule in problem.rules]
    assert module.generate is module.generate_Rate and module.generate(seed=1) == module.generate(1)
    assert 0 <= float(str(module.generate_K(1))) <= 10
    inputs = {"temperature": np.linspace(280, 400, 50), "substrate": np.linspace(1, 8, 50), "inhibitor": 2.0}
    rng = random.Random(0)
    programs = [module.generate(rng) for _ in range(20)]
    assert len(set(programs)) == 20
    for program in programs:
        assert program(**inputs) == pytest.approx(eval(str(program), {"exp": np.exp}, inputs), rel=1e-12)


@pytest.mark.parametrize(
    ("positional", "named", "cause"),
    [
        ((), {}, "no value for 'p'"),
        ((1, 0, 1), {}, "too many"),
        ((1,), {"p": 1}, "repeated"),
        ((1,), {"r": 1}, "unknown input 'r'"),
        ((2,), {}, "expected true or false"),
    ],
)
def test_invalid_arguments_raise_value_error(positional, named, cause):
    program = compile_module(gramgp.parse("input p, q: bool\nB -> not p")).generate()
    with pytest.raises(ValueError, match=cause):
        program(*positional, **named)


def test_editing_the_source_changes_the_operators_and_weights():
    source = emit_grammar_module(
        compile_problem(gramgp.parse("input x, y: real\nE -> x + y | <7> x"), None, False)
    )
    edited = execute_module(source.replace("a + b", "a - b").replace("(7.0, lambda", "(0.0, lambda"))
    assert {edited.generate(seed)(5, 3) for seed in range(20)} == {2}


def test_boolean_programs_agree_with_their_text():
    problem, rows = gramgp.load("mux6"), list(product([False, True], repeat=6))
    for program in map(compile_module(problem).generate, range(10)):
        reference = gramgp.parse_program(str(program), problem)
        assert program(*np.array(rows).T).tolist() == [reference(*row) for row in rows]


def write_rules_problem():
    write_table("table.csv", {"x": [1.5, 2.5, 3.5, 3.5], "c": [*"uvuv"], "y": [*"ppqq"]})
    Path("rules.gpg").write_text(
        "target y: category\nTree -> if(Test, Tree, Tree) | label()\nTest -> split()"
    )


def test_the_module_contains_the_values_that_it_needs_from_the_table():
    write_rules_problem()
    module = execute_module(invoke_command("compile rules.gpg --data table.csv").stdout)
    assert {module.generate(seed)(x=3.0, c="u") for seed in range(20)} == {"p", "q"}
    tests = ["x <= 1.5", "x <= 2.5", 'c == "u"', 'c == "v"']
    assert_frequencies((str(module.generate_Test(seed)) for seed in range(200)), dict.fromkeys(tests, 1))


def test_the_users_text_is_never_code():
    problem = load_grammar(GRAMMARS["special_characters"])
    source = emit_grammar_module(compile_problem(problem, None, trust=False))
    module = execute_module(source)
    assert "SystemExit" not in {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    assert module.GENERATORS["é"]()() == 1
    assert {module.generate(seed)(2.0, λ=5.0) for seed in range(20)} == {3, -6, 5}


def test_modules_pass_strict_mypy_and_run_without_gramgp():
    write_rules_problem()
    commands = {name: name for name in ("mux6", "kinetics", "regex", "ant", "whigham8")}
    commands["rules"] = "rules.gpg --data table.csv"
    for name, text in GRAMMARS.items():
        Path(f"{name}.gpg").write_text(text, "utf-8")
        commands[name] = f"{name}.gpg"
    for name, arguments in commands.items():
        invoke_command(f"compile {arguments} -o compiled_{name}.py")
    mypy = [sys.executable, "-m", "mypy", "--strict", *(f"compiled_{name}.py" for name in commands)]
    process = subprocess.run(mypy, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    names = [f"compiled_{name}" for name in commands if name != "ant"]  # its functions are part of gramgp
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_GRAMGP, *names], check=True)


def test_a_program_of_opaque_values_runs_in_the_users_simulator():
    problem = gramgp.load("ant")
    for program in map(compile_module(problem).generate, range(5)):
        assert food_eaten(program) == food_eaten(gramgp.parse_program(str(program), problem))


def test_a_numpy_integer_is_a_seed_and_a_generated_program_is_a_start():
    module = compile_module(problem := gramgp.load("mux6"))
    program = module.generate(np.int64(1))
    assert program == module.generate(1)
    result = gramgp.evolve(problem, start=program, population=1, generations=0, simplify=False, seed=0)
    assert str(result.best) == str(program)
