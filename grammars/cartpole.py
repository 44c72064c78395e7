"""The simulator of `cartpole.gpg`: a pole hinged on a cart. Units are SI, and angles are in radians."""

from collections.abc import Callable
from math import cos, sin

GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH = 9.8, 1.0, 0.1, 0.5
MAX_FORCE, MAX_POSITION, MAX_ANGLE = 10.0, 2.4, 0.21
TIME_STEP, MAX_STEPS = 0.02, 500
INITIAL_STATES = (0.0, 0.0, 0.15, 0.0), (1.5, 0.5, 0.0, 0.0), (-1.5, 0.0, -0.1, 0.0), (1.0, -1.0, 0.05, -0.5)

Controller = Callable[[float, float, float, float], float]  # position, speed, angle and spin to force


def steps_upright(controller: Controller) -> list[int]:
    """Return, for each of `INITIAL_STATES`, the number of steps for which `controller` balances the pole."""
    return [_run_episode(controller, *state) for state in INITIAL_STATES]


def _run_episode(controller: Controller, position: float, speed: float, angle: float, spin: float) -> int:
    """Return the step at which `position` or `angle` exceeds its limit, or `MAX_STEPS` if neither does."""
    mass = CART_MASS + POLE_MASS
    for step in range(MAX_STEPS):
        if not (abs(position) < MAX_POSITION and abs(angle) < MAX_ANGLE):
            return step
        force = min(max(controller(position, speed, angle, spin), -MAX_FORCE), MAX_FORCE)
        acceleration = (force + POLE_MASS * HALF_LENGTH * spin**2 * sin(angle)) / mass
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * cos(angle) ** 2 / mass)
        spin_rate = (GRAVITY * sin(angle) - acceleration * cos(angle)) / inertia
        speed += TIME_STEP * (acceleration - POLE_MASS * HALF_LENGTH * spin_rate * cos(angle) / mass)
        spin += TIME_STEP * spin_rate
        position, angle = position + TIME_STEP * speed, angle + TIME_STEP * spin
    return MAX_STEPS
