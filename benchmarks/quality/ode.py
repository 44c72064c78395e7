"""How many systems of ODEBench `gramgp.fit_ode` and PySINDy can simulate from an unseen initial state.

As in ODEFormer's protocol, each is trained on 150 points from the first initial state with multiplicative
Gaussian noise, and scored from the second by the variance-weighted R². gramgp is tuned only on the systems
of even id, so the others are printed apart, and without their equations unless `--show-held-out` is given.
"""

import json
from argparse import Namespace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy
from scipy.integrate import solve_ivp

import gramgp
from benchmarks.harness import (
    add_search_options,
    create_parser,
    format_settings,
    format_status,
    log_progress,
    map_on_cores,
    print_table,
)
from benchmarks.peers.pysindy_search import fit_tuned_sindy, simulate_rates
from gramgp.compiler.jit.compile_timer import get_time

TIMES = np.linspace(0, 10, 150)
MIN_R2, TARGET_RATIO = 0.9, 1.5
PEER_CRITERIA = "error", "BIC"  # the peer counts with whichever generalizes more often

type System = dict[str, Any]


class Outcome(NamedTuple):
    """The test R² of each method on one system, and the seconds for each equation."""

    scores: dict[str, float]
    seconds: float
    peer_seconds: float


def generate_trajectories(system: System, noise: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the noisy training trajectory and the exact test trajectory, each as [time, state]."""
    symbols = sympy.symbols(f"x_:{system['dim']}")
    compute_rates = sympy.lambdify([symbols], list(map(sympy.sympify, system["formulas"])))
    train, test = (
        solve_ivp(lambda _, x: compute_rates(x), (0, 10), initial, "LSODA", TIMES, rtol=1e-10, atol=1e-12).y.T
        for initial in system["init"]
    )
    return train * (1 + noise * np.random.default_rng([seed, system["id"]]).normal(size=train.shape)), test


def compute_r2(expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the variance-weighted R² of the trajectory `actual`, which is -inf if it is not finite."""
    with np.errstate(all="ignore"):
        r2 = 1 - np.square(actual - expected).sum() / np.square(expected - expected.mean(axis=0)).sum()
    return float(r2) if np.isfinite(r2) else -np.inf


def fit_trajectory(states: np.ndarray, seed: int, **settings: Any) -> gramgp.OdeResult:
    columns = {f"x_{index}": values for index, values in enumerate(states.T)}
    return gramgp.fit_ode({"t": TIMES} | columns, time="t", states=list(columns), seed=seed, **settings)


def score_result(result: gramgp.OdeResult, test: np.ndarray) -> float:
    try:
        simulated = result.simulate(dict(zip(result.models, test[0], strict=True)), TIMES)
    except gramgp.GramgpError:
        return -np.inf
    return compute_r2(test, np.column_stack(list(simulated.values())))


@cache
def warm_up() -> None:
    """Import and compile what a fit needs, once in each process."""
    fit_trajectory(np.log(2 + TIMES)[:, None], 0, max_evaluations=5000)


def run_system(arguments: Namespace, system: System) -> Outcome:
    """Fit `system` with both tools, and log and return the outcome."""
    train, test = generate_trajectories(system, arguments.noise, arguments.seed)
    warm_up()
    start_time = get_time()
    result = fit_trajectory(
        train, arguments.seed, **{"max_seconds": arguments.seconds} | dict(arguments.settings)
    )
    middle_time = get_time()
    peers = fit_tuned_sindy(TIMES, train, arguments.peer_seconds * system["dim"])
    seconds, peer_seconds = (
        (middle_time - start_time) / system["dim"],
        (get_time() - middle_time) / system["dim"],
    )
    scores = {name: compute_r2(test, simulate_rates(rates, test[0], TIMES)) for name, rates in peers.items()}
    scores["gramgp"] = score_result(result, test)
    details = "; ".join(result.format_equations()) if arguments.show_held_out or system["id"] % 2 == 0 else ""
    texts = (f"{max(scores[name], -9.99):6.3f}" for name in ("gramgp", *PEER_CRITERIA))
    log_progress("{:2}: gramgp {}, PySINDy {} {}  {}".format(system["id"], *texts, details).rstrip())
    return Outcome(scores, seconds, peer_seconds)


def summarize_outcomes(outcomes: list[Outcome]) -> list[object]:
    """Return the counts with gramgp's ratio to each peer, the status against the better one, and times."""
    names = "gramgp", *PEER_CRITERIA
    count, *peer_counts = (sum(item.scores[name] > MIN_R2 for item in outcomes) for name in names)
    peers = (f"{peer_count} ({count / max(peer_count, 1):.2f} ×)" for peer_count in peer_counts)
    seconds = np.mean([(item.seconds, item.peer_seconds) for item in outcomes], axis=0)
    status = format_status(count >= TARGET_RATIO * max(peer_counts))
    return [len(outcomes), count, *peers, f"{TARGET_RATIO} ×", status, *(f"{x:.1f}" for x in seconds)]


def main() -> None:
    parser = create_parser(__doc__, reads_tables=True)
    parser.add_argument("--ids", type=int, nargs="+", help="take only the systems with these ids")
    parser.add_argument("--seconds", type=float, default=10, help="gramgp's budget for each equation")
    parser.add_argument("--peer-seconds", type=float, default=10, help="PySINDy's budget for each equation")
    parser.add_argument("--noise", type=float, default=0.01, help="the relative noise of the training points")
    parser.add_argument("--show-held-out", action="store_true", help="print the equations of odd ids too")
    add_search_options(parser)
    arguments = parser.parse_args()
    systems = json.loads((arguments.data / "laws" / "odebench.json").read_text())
    if not (systems := [system for system in systems if not arguments.ids or system["id"] in arguments.ids]):
        parser.error("--ids matches no system")
    outcomes = map_on_cores(partial(run_system, arguments), systems, arguments.processes)
    rows = []
    for label, parities in {"all": (0, 1), "even ids (tuning)": (0,), "odd ids (held out)": (1,)}.items():
        if selected := [
            item for system, item in zip(systems, outcomes, strict=True) if system["id"] % 2 in parities
        ]:
            rows.append([label, *summarize_outcomes(selected)])
    peers = [f"PySINDy by {name}" for name in PEER_CRITERIA]
    print_table(
        f"ODEBench with {arguments.noise:.0%} noise: simulations from an unseen initial state "
        f"with R² above {MIN_R2}; {arguments.seconds:g} s for each equation, "
        f"{format_settings(arguments.settings)}",
        ["systems", "count", "gramgp", *peers, "target", "", "gramgp, s", "PySINDy, s"],
        rows,
    )


if __name__ == "__main__":
    main()
