"""The changes of base units, and the monomials that they leave unchanged."""

import numpy as np
import pytest

import gramgp
from gramgp.runtime.screening.scaling_symmetry import find_scaling_symmetry, list_monomials

PIPE_FLOW = """
input density: real [kg/m^3]
input speed: real [m/s]
input diameter: real [mm]
input viscosity: real [Pa s]
target y: real [{target}]
E -> E * E | E / E | column(real) | const() [?]{alternative}
"""


def find_monomials(target, alternative=""):
    symmetry = find_scaling_symmetry(gramgp.parse(PIPE_FLOW.format(target=target, alternative=alternative)))
    return symmetry and list_monomials(np.array([*symmetry.inputs.values()]), symmetry.target).tolist()


def test_monomials_are_the_reynolds_number_and_the_scales_of_pressure():
    expected = [[1, 1, 1, -1], [1, 2, 0, 0], [0, 1, -1, 1], [-1, 0, -2, 2]]
    assert sorted(find_monomials("Pa")) == sorted(expected)


def test_a_constant_with_a_declared_unit_makes_its_dimension_free():
    assert [0, 1, 0, 0] in find_monomials("Hz", " | const() [m]")


@pytest.mark.parametrize(("target", "alternative"), [("K", ""), ("Pa", " | 1 [m] | 1 [s] | const() [kg]")])
def test_there_is_no_symmetry_without_a_scale_of_the_target_or_a_free_base_unit(target, alternative):
    assert find_monomials(target, alternative) is None
