"""The residuals, the scales and the choice of inputs in the report's scatter charts."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import gramgp
from gramgp.metrics.fit_diagnostics import MAX_SAMPLE_LEVELS, InputSample, ScatterSample
from gramgp.report import scatter_charts
from gramgp.runtime.ensemble.ensemble import make_single_model

RNG = np.random.default_rng(0)


@pytest.fixture
def charts(monkeypatch):
    """Collect the axes of each chart, in place of rendering it."""
    collected = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: collected.extend(figure.axes))
    return collected


def plot_section(loss, actual, predicted, **inputs):
    """Plot the residuals of a model that uses all `inputs`. The test set repeats the first two rows."""
    formula = " + ".join(inputs)
    program = gramgp.parse_program(formula, gramgp.parse(f"input {', '.join(inputs)}: real\nS -> {formula}"))
    samples = [ScatterSample("training", actual, predicted), ScatterSample("test", actual[:2], predicted[:2])]
    columns = [InputSample(name, (), (tuple(values), tuple(values[:2]))) for name, values in inputs.items()]
    return scatter_charts.plot_residual_section(make_single_model(program, (), loss), samples, columns)


@pytest.mark.parametrize(
    ("loss", "sign", "scale", "expected"),
    [
        ("mse", 1, "linear", [-0.1, 10, 0]),
        ("log_mse", 1, "log", [-0.1, 0.1, 0]),
        ("relative_mse", 1, "log", [-0.1, 0.1, 0]),
        ("relative_mse", -1, "symlog", [-0.1, 0.1, 0]),
    ],
)
def test_a_relative_loss_has_relative_residuals_and_logarithmic_axes(charts, loss, sign, scale, expected):
    predicted = (1.1, sign * 90, 1e4, None)
    section = plot_section(loss, (1, sign * 100, 1e4, 5), predicted, x=[1, 2, 3, 4], z=[1, 10, 100, 1e4])
    assert section.undefined_count == 1
    assert [axes.get_xscale() for axes in charts] == [scale, "linear", "log"]
    for axes in charts:
        training, test = axes.lines[:2]
        assert training.get_ydata()[:3] == pytest.approx(expected) and len(test.get_ydata()) == 2
        assert training.get_color() != test.get_color()
    assert charts[0].lines[0].get_xdata()[:3] == pytest.approx(predicted[:3])


def test_of_many_inputs_those_that_explain_the_residuals_are_plotted(charts):
    inputs = {f"x{index}": RNG.uniform(-1, 1, 200) for index in range(scatter_charts.MAX_INPUT_CHARTS + 4)}
    last_name = list(inputs)[-1]
    section = plot_section("mse", tuple(inputs[last_name] ** 2), (0,) * 200, **inputs)
    assert len(charts) == scatter_charts.MAX_INPUT_CHARTS + 1 and section.omitted_input_count == 4
    assert section.charts[-1].input_name == last_name


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "predicted",
    [(3, 3, 3), (-3, -3, -3), (0, 0, 0), (None,) * 3, (1e-300, -1e149, 1e300), (1e-320, 1e149, 1)],
)
def test_degenerate_predictions_are_drawn_without_warnings(predicted):
    samples = [ScatterSample("training", (1, 2, 3), predicted)]
    assert scatter_charts.plot_predictions(samples, True, None).startswith("data:image/svg+xml")
    program = gramgp.parse_program("1", gramgp.parse("S -> 1"))
    section = scatter_charts.plot_residual_section(make_single_model(program, (), "log_mse"), samples, ())
    assert len(section.charts) == 1


def test_sampled_inputs_are_those_of_the_sampled_targets_and_rare_levels_are_pooled():
    codes = RNG.integers(0, MAX_SAMPLE_LEVELS + 3, 600)
    table = {"x": RNG.uniform(size=600), "unused": codes + 0.5, "city": [f"город {code}" for code in codes]}
    problem = gramgp.parse('target y: real\nS -> x + if(city == "город 1", 1.0, 0.0)')
    result = gramgp.evolve(
        problem, table | {"y": 2 * table["x"]}, seed=1, generations=0, holdout=0.2, loss="mse"
    )
    x, city = result.front_models.inputs
    for sample, values in zip(result.fit.scatters, x.values, strict=True):
        assert sample.actual == pytest.approx(2 * np.array(values))
    section = scatter_charts.plot_residual_section(result.model.ensemble, result.fit.scatters, [city])
    assert section.lacks_inputs and section.charts[1].numbered_levels[MAX_SAMPLE_LEVELS:] == ("(other)",)
