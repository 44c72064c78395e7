"""Laws whose parameters `a` and `b` differ between groups, with the ranges that those and the inputs take.

The search was tuned on the first set. The second was written before that, and was not used for tuning.
"""

from typing import NamedTuple

type Range = tuple[float, float]  # sampled in the logarithm if it spans over a factor of 20


class GroupLaw(NamedTuple):
    name: str
    formula: str
    a: Range
    b: Range
    x: Range
    z: Range | None = None


TUNING_LAWS = (
    GroupLaw("substrate inhibition", "a * x / (b + x + x ** 2 / 40.0)", (2, 20), (0.5, 6), (0.1, 150)),
    GroupLaw("first-order uptake", "a * (1 - exp(-b * x))", (40, 300), (0.004, 0.03), (10, 190)),
    GroupLaw("Gaussian line", "a * exp(-(x - b) ** 2 / 4.5)", (200, 900), (654, 658), (652, 660)),
    GroupLaw("Antoine equation", "exp(a - b / (x - 45.0))", (13.5, 16.5), (2600, 3900), (280, 420)),
    GroupLaw(
        "competitive inhibition", "a * x / (b * (1 + z / 3.0) + x)", (1, 9), (0.4, 4), (0.2, 40), (0, 12)
    ),
    GroupLaw("Gompertz growth", "a * exp(-4.0 * exp(-b * x))", (500, 3000), (0.05, 0.2), (0, 60)),
    GroupLaw("Carreau viscosity", "a * (1 + (b * x) ** 2) ** -0.3", (5, 80), (0.2, 3), (0.02, 200)),
)
HELD_OUT_LAWS = (
    GroupLaw("Langmuir isotherm", "a * b * x / (1 + b * x)", (20, 180), (0.01, 0.15), (2, 400)),
    GroupLaw("decay with a background", "a * exp(-b * x) + 12.0", (200, 2000), (0.02, 0.12), (0, 120)),
    GroupLaw("logistic growth", "a / (1 + 30.0 * exp(-b * x))", (0.6, 2.4), (0.25, 0.8), (0, 24)),
    GroupLaw("Arrhenius equation", "a * exp(-b / x)", (1e6, 1e8), (5000, 8000), (280, 420)),
    GroupLaw(
        "Nusselt correlation", "a * x ** b * z ** 0.4", (0.02, 0.2), (0.55, 0.85), (3e3, 2e5), (0.7, 60)
    ),
    GroupLaw("Hill dose response", "a / (1 + (b / x) ** 1.8)", (60, 120), (2e-8, 3e-7), (5e-9, 3e-6)),
    GroupLaw("driven resonance", "a / sqrt((b ** 2 - x ** 2) ** 2 + 1.5 * x ** 2)", (5, 40), (4, 8), (1, 12)),
    GroupLaw(
        "van der Waals gas", "0.08314 * z / (x - b) - a / x ** 2", (1, 4), (0.03, 0.06), (0.12, 2), (350, 600)
    ),
    GroupLaw("van Deemter equation", "4.0 + a / x + b * x", (2, 12), (0.5, 3), (0.2, 8)),
    GroupLaw("Bateman absorption", "a * (exp(-b * x) - exp(-1.5 * x))", (4, 30), (0.05, 0.3), (0.25, 16)),
)
