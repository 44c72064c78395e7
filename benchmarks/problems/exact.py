"""The `.gpg` text of problems with an exact solution, for counting the evaluations that a search needs."""

from functools import reduce
from itertools import combinations

GATE_RULES = "B -> B and B | B or B | nand(B, B) | nor(B, B) | <2> column(bool)"
CONDITIONAL_RULES = "S -> B\nB -> B and B | B or B | not B | if(B, B, B) | T\nT -> column(bool)"
AND_OR_NOT_RULES = "B -> B and B | B or B | not B | <2> column(bool)"
XOR_RULES = "B -> B and B | B or B | xor(B, B) | not B | <2> column(bool)"
NAND_RULES = "B -> nand(B, B) | column(bool)"
DNF_RULES = "D -> C or D | C\nC -> L and C | L\nL -> column(bool) | not column(bool)"


def build_boolean_problem(inputs: list[str], target: str, rules: str) -> str:
    return f"input {', '.join(inputs)}: bool\ntarget out: bool = {target}\n{rules}\n"


def list_input_names(letter: str, count: int) -> list[str]:
    return [f"{letter}{index}" for index in range(count)]


def build_multiplexer(address_bits: int, rules: str = CONDITIONAL_RULES) -> str:
    branches = data = list_input_names("d", 2**address_bits)
    for bit in (address := list_input_names("a", address_bits)):
        branches = [f"if({bit}, {yes}, {no})" for no, yes in zip(branches[::2], branches[1::2], strict=True)]
    return build_boolean_problem(address + data, branches[0], rules)


def build_parity(count: int, rules: str = GATE_RULES) -> str:
    return build_boolean_problem(
        inputs := list_input_names("b", count), "not " + reduce("xor({}, {})".format, inputs), rules
    )


def build_majority(count: int) -> str:
    groups = combinations(inputs := list_input_names("b", count), count // 2 + 1)
    return build_boolean_problem(inputs, " or ".join(map(" and ".join, groups)), CONDITIONAL_RULES)


def build_comparator(count: int) -> str:
    """Return the problem of whether one binary number of `count` bits exceeds another."""
    is_greater = "false"
    for a, b in zip(left := list_input_names("a", count), right := list_input_names("b", count), strict=True):
        is_greater = f"if({a} == {b}, {is_greater}, {a})"
    return build_boolean_problem(left + right, is_greater, GATE_RULES)


def build_carry(count: int) -> str:
    """Return the problem of an adder's carry out, from two numbers of `count` bits and a carry in."""
    carry = "c"
    for a, b in zip(left := list_input_names("a", count), right := list_input_names("b", count), strict=True):
        carry = f"if({a} == {b}, {a}, {carry})"
    return build_boolean_problem(["c", *left, *right], carry, NAND_RULES)


def build_sparse_rule(count: int) -> str:
    """Return a Boolean problem with `count` inputs, of which seven determine the target."""
    rule = "b3 and not b7 and b11 or b2 and b5 and not b3 or xor(b13, b1) and b7"
    return build_boolean_problem(list_input_names("b", count), rule, CONDITIONAL_RULES) + "set cases = 2000\n"


def build_formula_problem(count: int, target: str) -> str:
    """Return the problem of finding `target` over `count` inputs, with a grammar that has no constants."""
    rules = "E -> E + E | E - E | E * E | E / E | sin(E) | exp(E) | <4> column(real)"
    inputs = ", ".join(list_input_names("x", count))
    return f"input {inputs}: real in 1..3\ntarget y: real = {target}\n{rules}\nset cases = 100\n"


def build_rule_problem(rule: str) -> str:
    """Return the classification problem whose labels `rule` gives, over 12 integer inputs."""
    return f"""
input {", ".join(list_input_names("x", 12))}: int in 0..9
target y: category = {rule}
Tree -> if(Test, Tree, Tree) | <2> label()
Test -> <8> split() | Test and Test | Test or Test
set cases = 400
"""
