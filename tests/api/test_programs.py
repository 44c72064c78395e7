"""`parse_program` inverts `str`."""

import pytest
from commands import write_table

import gramgp

RULES = "target y: category\nT -> if(split(), T, T) | label()"
RULE_TEXT = 'if(age <= 39.0, "low", "high")'


def test_a_problem_without_input_statements_takes_its_inputs_from_its_table(tmp_path):
    write_table(tmp_path / "table.csv", {"age": [20, 50, 20, 60], "y": ["low", "high", "low", "high"]})
    (path := tmp_path / "rules.gpg").write_text(f'data "table.csv"\n{RULES}')
    program = gramgp.parse_program(RULE_TEXT, gramgp.load(path))
    assert [variable.name for variable in program.inputs] == ["age"]
    assert (program(age=3), program(age=40)) == ("low", "high")


def test_an_input_that_neither_the_grammar_nor_a_table_defines_is_an_error():
    with pytest.raises(gramgp.GramgpError, match="no input `age`"):
        gramgp.parse_program(RULE_TEXT, gramgp.parse(RULES))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"{x + 1}"', "2.0"),
        ('if(x < 1, "a", "b")', "b"),
        ('"a"', '"a"'),  # a constant prints as its value, so these quotes are part of the text
        ("x + 1", "x + 1"),
    ],
)
def test_a_text_that_depends_on_an_input_is_parsed_as_an_expression(text, expected):
    problem = gramgp.parse('input x: real\nE -> "{x + 1}" | if(x < 1, "a", "b")')
    program = gramgp.parse_program(text, problem)
    assert (str(program), program(x=1.0)) == (text, expected)
