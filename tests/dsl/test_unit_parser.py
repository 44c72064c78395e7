"""Units are parsed exactly, in the spellings that users type, and an invalid one gets a short message."""

import math
import re
import subprocess
import sys

import numpy as np
import pytest

import gramgp
from gramgp.dsl.ast.unit import format_dimension
from gramgp.dsl.syntax import unit_parser
from gramgp.dsl.syntax.unit_parser import parse_unit


@pytest.mark.parametrize(
    ("spellings", "si_unit", "scale", "offset"),
    [
        (["degC", "°C", "deg C", "\N{DEGREE CELSIUS}", "celsius"], "K", 1, 273.15),
        (["degF", "° F"], "K", 5 / 9, 45967 / 180),
        (["delta_degC", "°K"], "K", 1, 0),
        (["°C/min"], "K/s", 1 / 60, 0),
        (["um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m"], "m", 1e-6, 0),
        (["cm²", "cm^2", "cm ** 2", "cm·cm"], "m^2", 1e-4, 0),
        (["1/s", "/s", "s^-1", "s⁻¹", "Hz"], "1/s", 1, 0),
        (["%", "percent"], "1", 0.01, 0),
        (["", " ", "1", "-", "rad"], "1", 1, 0),
        (["mmol/L/s", "mM/s"], "mol/m^3/s", 1, 0),
        (["kg m/s^2", "N"], "kg*m/s^2", 1, 0),
        (["deg", "°"], "1", math.pi / 180, 0),
        (["rpm"], "1/s", 0.10471975511965978, 0),
        (["m^0.5", "m^(1/2)"], "m^0.5", 1, 0),
    ],
)
def test_spellings(spellings, si_unit, scale, offset):
    for unit in map(parse_unit, spellings):
        assert (format_dimension(unit.dimension), unit.scale, unit.offset) == (si_unit, scale, offset)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("mpa", "did you mean `MPa`?"),
        ("mmoll", "did you mean `mmol`?"),
        ("meterz", "did you mean `meter`?"),
        ("kg/m3", "did you mean `m^3`?"),
        ("m s-1", "did you mean `m s^-1`?"),
        ("m**9**9**9", "an exponent must be one short number"),
        ("cubic % cubed^99", "an exponent must be one short number"),
        ("m^1e999999999", "an exponent must be one short number"),
        ("((km^30)^30)^30", "an exponent is beyond ±32"),
        ("Ym^30", "its factor to SI is not between"),
        ("1000 m", "numeric factor"),
        ("m,s", "the character ','"),
        ("m # s", "the character '#'"),
        ("(m", "not a product or quotient"),
        ("m^(1/0)", "not a product or quotient"),
        ("dB", "no linear conversion"),
        ("mG", "Gaussian"),
        ("pixel", "not one of SI"),
        ("m*" * 60 + "m", "at most 100 characters"),
    ],
)
def test_invalid_units(text, reason):
    with pytest.raises(gramgp.GramgpError, match=re.escape(reason)):
        gramgp.parse(f"input x: real [{text}]\nE -> x")


def test_a_decimal_prefix_gives_the_nearest_float():
    assert [parse_unit("mm").convert_to_si(value) for value in range(100)] == [
        float(f"{value}e-3") for value in range(100)
    ]


@pytest.mark.parametrize("text", ["degC", "degF", "psi", "mm", "rpm"])
def test_a_table_value_is_recovered_from_si(text):
    unit, values = parse_unit(text), np.random.default_rng(0).uniform(-400, 400, 200)
    for value in [0.0, *values.round(2).tolist()]:
        assert unit.recover_value(unit.convert_to_si(value)) == value
    for si_value in unit.convert_to_si(values).tolist():
        assert unit.convert_to_si(unit.recover_value(si_value)) == si_value


def test_a_damaged_cache_is_discarded(tmp_path, monkeypatch):
    monkeypatch.setattr(unit_parser, "get_cache_directory", lambda: tmp_path)
    load_registry = unit_parser._load_registry.__wrapped__
    load_registry()
    pickles = list(tmp_path.rglob("*.pickle"))
    assert pickles
    for path in pickles:
        path.write_bytes(path.read_bytes()[:100])
    assert load_registry().Quantity(1, "km").to_base_units().magnitude == 1000
    assert not any(path.exists() for path in pickles)


def test_a_file_without_units_does_not_import_pint():
    script = "import sys, gramgp; gramgp.parse('E -> 1 | const()'); sys.exit('pint' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
