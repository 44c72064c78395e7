"""Integrates a system of programs on the SIMD interpreter, with other constants in each lane.

All lanes take the steps that the first one needs, so their differences are smooth derivatives. The method
is that of Dormand and Prince, of order 5.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.lowering import FORWARD_STEP, LITERAL_STEP, Lowering
from gramgp.compiler.jit.decorators import hot, inline, kernel
from gramgp.compiler.simd.intrinsics import get_pointer, get_row_pointer
from gramgp.compiler.simd.numba_extension import load_vector, store_vector
from gramgp.compiler.vm.assembler import allocate_aligned
from gramgp.compiler.vm.interpreter_codegen import get_block_width, get_shared_interpreter
from gramgp.compiler.vm.register_file import INSTRUCTION_FIELDS, call_interpreter
from gramgp.dsl.ast.expressions import Expression, get_slots
from gramgp.dsl.ast.problem import Problem
from gramgp.runtime.dynamics.observations import Observations

STEPS_PER_POINT, MIN_STEP_LIMIT = 12, 2000  # a system that needs more steps is stiff, or diverges
MAX_DEVIATIONS = 1e3  # a state that is this many standard deviations from the data has diverged
_DTYPE = np.dtype(np.float64)
_STRIDE = 8  # the lanes that are combined at a time, which divides the width of a register
# Row `i` combines the earlier stages into the argument of stage `i`. The last row estimates the error.
_TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
        [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],
    ]
)
_STAGE_TIMES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_STAGE_COUNT = len(_STAGE_TIMES)


class SystemCode(NamedTuple):
    """The bytecode of equations. The first registers hold the states, and then the forcing."""

    instructions: Array  # [instruction, INSTRUCTION_FIELDS]
    literals: Array  # [register]: the initial value of each
    constant_registers: Array
    output_registers: Array  # of each equation


class _Machine(NamedTuple):
    """The memory of one integration."""

    interpreter_address: int
    code: SystemCode
    registers: Array  # [register, lane]
    states: Array  # [state, lane]
    stages: Array  # [stage, state, lane]
    outputs: Array  # [point, state, lane]


class _Schedule(NamedTuple):
    """What to integrate, and how accurately."""

    times: Array
    forcing: Array
    bounds: Array  # of the segments
    initial: Array  # [segment, state, lane]
    scales: Array  # [state]
    tolerance: float  # for the error of a step, relative to `scales`
    max_steps: int


class Integrator:
    """Simulates equations of `problem` at the times of `observations`. It is not thread-safe.

    `operators` are those that the equations may use. `instruction_count` counts the work done so far.
    """

    def __init__(
        self, problem: Problem, operators: Iterable[str], observations: Observations, tolerance: float
    ) -> None:
        self._observations, self._tolerance, self.instruction_count = observations, tolerance, 0
        self._lowering = Lowering(problem)
        self._first_column = self._lowering.column_count
        self._lowering.columns = {
            name: column for column, name in enumerate(observations.input_names, self._first_column)
        }
        self._width = get_block_width(_DTYPE)
        self._address = get_shared_interpreter({*operators, "copy"}).get_address(_DTYPE, self._width)
        self._states = np.ones((len(observations.state_names), self._width))
        self._stages = np.zeros((_STAGE_COUNT, *self._states.shape))
        self._cache: dict[Expression, SystemCode] = {}

    def compile_system(self, templates: Sequence[Expression]) -> SystemCode:
        """Return the code of `templates`, one for each state. Each `Const` in them has a register."""
        input_count = len(self._observations.input_names)
        parts, offset = list[tuple[Array, ...]](), 0
        for template in templates:
            if template not in self._cache:
                self._cache[template] = self._compile_equation(template)
            instructions, literals, constants, outputs = self._cache[template]
            registers = np.arange(len(literals), dtype=np.int32)
            registers[input_count:] += offset
            instructions = np.hstack((instructions[:, :1], registers[instructions[:, 1:]]))
            new_literals = literals[input_count:] if parts else literals
            parts.append((instructions, new_literals, registers[constants], registers[outputs]))
            offset += len(literals) - input_count
        return SystemCode(*map(np.concatenate, zip(*parts, strict=True)))

    def _compile_equation(self, template: Expression) -> SystemCode:
        """Return the code of `template` alone, with a register for each entry of the lowering's stack."""
        input_count, constant_count = len(self._observations.input_names), len(get_slots(template))
        literals, instructions = [0.0] * (input_count + constant_count), []
        constants = np.arange(input_count, len(literals))
        stack = constants[::-1].tolist()
        for step in self._lowering.lower_production(template, is_terminal=False):
            operands = [stack[index] if index < 0 else index - self._first_column for index in step[1:4]]
            if step.opcode == FORWARD_STEP:
                stack.append(operands[0])
                continue
            if step.opcode != LITERAL_STEP:
                instructions.append((step.opcode, len(literals), *operands))
            stack.append(len(literals))
            literals.append(step.literal)
        table = np.array(instructions, np.int32).reshape(-1, INSTRUCTION_FIELDS)
        return SystemCode(table, np.array(literals), constants, np.array(stack[-1:]))

    def simulate(self, code: SystemCode, constants: Array, initial: Array, bounds: Array) -> Array | None:
        """Return the states as [point, state, variant], or None if the first variant cannot be integrated.

        `constants` is [constant, variant], and `initial` is [segment, state, variant] for the segments
        `bounds`. The other variants must be close to the first.
        """
        observations, (_, state_count, variant_count) = self._observations, initial.shape
        max_steps = max(STEPS_PER_POINT * len(observations.times), MIN_STEP_LIMIT)
        registers, parts = allocate_aligned((len(code.literals), self._width), _DTYPE), list[Array]()
        for start in range(1, max(variant_count, 2), self._width - 1):
            variants = [0, *range(start, min(start + self._width - 1, variant_count))]
            registers[:] = code.literals[:, None]
            registers[: len(observations.input_names)] = 1  # unused lanes must not take a slow path
            registers[code.constant_registers] = self._states[:] = 1
            registers[code.constant_registers, : len(variants)] = constants[:, variants]
            outputs = np.empty((len(observations.times), state_count, len(variants)))
            machine = _Machine(self._address, code, registers, self._states, self._stages, outputs)
            schedule = _Schedule(
                *(observations.times, observations.forcing, bounds),
                *(np.ascontiguousarray(initial[:, :, variants]), observations.scales),
                *(self._tolerance, max_steps),
            )
            step_count, is_complete = _integrate_segments(machine, schedule)
            self.instruction_count += step_count * (len(code.instructions) + 3 * state_count)
            if not is_complete:
                return None
            parts.append(outputs[:, :, 1:] if parts else outputs)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


@inline
def _evaluate_stage(
    machine: _Machine, schedule: _Schedule, stage: Any, step: Any, point: Any, time: Any
) -> None:
    """Compute `stage` of a `step` from `time`, which counts from the time of `point`."""
    (state_count, width), lane_count = machine.states.shape, machine.outputs.shape[2]
    registers, stages = get_pointer(machine.registers), get_pointer(machine.stages)
    for state in range(state_count):
        for index in range(state * width, state * width + lane_count, _STRIDE):
            total = load_vector(get_pointer(machine.states), index, _STRIDE)
            for earlier in range(stage):
                rates = load_vector(stages, earlier * state_count * width + index, _STRIDE)
                total = total + rates * (step * _TABLEAU[stage, earlier])
            store_vector(registers, index, total)
    fraction = (time + step * _STAGE_TIMES[stage]) / (schedule.times[point + 1] - schedule.times[point])
    for column in range(schedule.forcing.shape[1]):
        before, after = schedule.forcing[point, column], schedule.forcing[point + 1, column]
        for lane in range(lane_count):
            registers[(state_count + column) * width + lane] = before + fraction * (after - before)
    instructions = get_row_pointer(machine.code.instructions, INSTRUCTION_FIELDS)
    call_interpreter(
        machine.interpreter_address, instructions, len(machine.code.instructions), registers, 0, registers
    )
    for state in range(state_count):
        source, target = machine.code.output_registers[state] * width, (stage * state_count + state) * width
        for lane in range(0, lane_count, _STRIDE):
            store_vector(stages, target + lane, load_vector(registers, source + lane, _STRIDE))


@inline
def _estimate_error(machine: _Machine, schedule: _Schedule, step: Any) -> Any:
    """Return the first lane's error in `step` as a multiple of the tolerance. It may be infinite."""
    total = 0.0
    for state in range(len(machine.states)):
        error = 0.0
        for stage in range(_STAGE_COUNT):
            error += _TABLEAU[_STAGE_COUNT, stage] * machine.stages[stage, state, 0]
        total += abs(step * error) / (schedule.tolerance * schedule.scales[state])
    return total if total == total else np.inf


@kernel
@hot
def _integrate_segments(machine: _Machine, schedule: _Schedule) -> tuple[int, bool]:
    """Fill `machine.outputs`. Return the number of steps, and whether every segment reached its end."""
    _, state_count, lane_count = machine.outputs.shape
    step_count = 0
    for segment in range(len(schedule.bounds) - 1):
        first, proposed = schedule.bounds[segment], np.inf
        for state in range(state_count):
            for lane in range(lane_count):
                value = schedule.initial[segment, state, lane]
                machine.states[state, lane] = machine.outputs[first, state, lane] = value
        first_stage = np.int64(0)
        for point in range(first, schedule.bounds[segment + 1] - 1):
            time, duration = 0.0, schedule.times[point + 1] - schedule.times[point]
            while time < duration:
                is_last = proposed >= duration - time
                step = duration - time if is_last else min(proposed, (duration - time) / 2)
                for stage in range(first_stage, _STAGE_COUNT):
                    _evaluate_stage(machine, schedule, stage, step, point, time)
                error, first_stage = _estimate_error(machine, schedule, step), np.int64(1)
                proposed = step * min(max(0.9 * error**-0.2, 0.2), 5.0)
                step_count += 1
                if step_count > schedule.max_steps or proposed < 1e-9 * duration:
                    return step_count, False
                if error > 1:
                    continue
                time = duration if is_last else time + step
                for state in range(state_count):  # the last stage is evaluated at the new states
                    change = machine.registers[state, 0] - schedule.initial[segment, state, 0]
                    if abs(change) > MAX_DEVIATIONS * schedule.scales[state]:
                        return step_count, False
                    for lane in range(lane_count):
                        value = machine.registers[state, lane]
                        machine.states[state, lane] = machine.outputs[point + 1, state, lane] = value
                        machine.stages[0, state, lane] = machine.stages[_STAGE_COUNT - 1, state, lane]
    return step_count, True
