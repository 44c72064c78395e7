"""The kernel that computes classification losses from the class weights in each leaf, and fits leaf labels.

The labels in a program's code are replaced by group numbers, so one run of it tells each row's leaf.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, Tree, get_level, get_production, get_tree
from gramgp.compiler.ir.lowering import FORWARD_STEP, TARGET_COLUMN, WEIGHT_COLUMN
from gramgp.compiler.ir.production_tables import CLASS_VALUE, ProductionTables
from gramgp.compiler.jit.decorators import hot, inline, kernel
from gramgp.compiler.operators.semantics import Op
from gramgp.compiler.simd.intrinsics import get_pointer
from gramgp.compiler.vm import assembler
from gramgp.compiler.vm.assembler import VmWorkspace, get_constant_slot
from gramgp.dsl.analysis.reachability import collect_leaves
from gramgp.dsl.ast.expressions import Expression, Label, Literal, NonterminalRef, OperatorCall, get_arguments
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.losses import PROBABILISTIC_LOSSES
from gramgp.runtime.model.leaf_probabilities import estimate_probabilities
from gramgp.runtime.optimization.loss_kernels import evaluate_block

ERRORS, LOG_LOSS, AUC = range(3)
AUC_TOLERANCE = 1e-12  # probabilities that differ by less are tied
_OPCODE, _RESULT, _IF_TRUE, _IF_FALSE = 0, 1, 3, 4  # fields of an instruction


class LeafGroups(NamedTuple):
    """The rows of one program by leaf. The first groups are unnumbered outputs: each class, then others."""

    counts: Array  # [group, class]: the total weight of the rows
    probabilities: Array  # [group, class]
    totals: Array  # [group]: the sum of `counts`
    row_counts: Array  # [group]
    labels: Array  # [group]
    nodes: Array  # [group]: the node that holds a label which may be fitted, or -1


class LeafWorkspace(NamedTuple):
    """The rows, the loss and one thread's buffers for `compute_classification_losses`."""

    blocks: Array
    loss: int  # ERRORS, LOG_LOSS or AUC
    fits_labels: bool
    row_weight: float  # of every row, or 0 if the loss needs the mean weight in each group
    class_scales: Array
    label_productions: Array  # [symbol, class]: the production that is that class as a literal, or -1
    groups: LeafGroups
    is_outer_if: Array  # [instruction]: whether it is an `if` whose result is the program's output
    swaps: Array  # [computed branch, 3]: an instruction, its field, and the field's alternative location
    computed_outputs: Array  # [lane]


def create_leaf_workspace(
    grammar: CompiledGrammar, dataset: Dataset, settings: Settings, blocks: Array
) -> LeafWorkspace:
    """Return a workspace for evaluating the programs of `grammar` on `dataset`, packed in `blocks`."""
    class_count, loss = dataset.class_count, {"log_loss": LOG_LOSS, "auc": AUC}.get(settings.loss, ERRORS)
    has_computed_branches = loss != ERRORS and any(
        is_output and not isinstance(node, NonterminalRef | Label | Literal) and not _is_if(node)
        for node, is_output in _walk_grammar(grammar.problem)
    )
    max_size = max(settings.max_size, grammar.limits.size)
    count = class_count + 1 + max_size * (class_count + 1 if has_computed_branches else 1)
    arrays = *np.empty((2, count, class_count)), *np.empty((2, count)), *np.empty((2, count), np.int64)
    return LeafWorkspace(
        blocks,
        loss,
        _are_labels_leaves(grammar.problem),
        float(blocks[0, WEIGHT_COLUMN, 0]) if dataset.weights is None or loss == ERRORS else 0.0,
        np.ones(class_count),
        _find_label_productions(grammar, class_count),
        LeafGroups(*arrays),
        np.empty(grammar.max_step_count, np.bool_),
        np.empty((max_size, 3), np.int64),
        np.empty(blocks.shape[2]),
    )


def needs_leaf_counts(grammar: CompiledGrammar, settings: Settings) -> bool:
    """Return whether evaluation needs the class counts of each leaf, for labels or for probabilities."""
    return settings.loss in PROBABILISTIC_LOSSES or _are_labels_leaves(grammar.problem)


def _are_labels_leaves(problem: Problem) -> bool:
    """Return whether there is a `label()`, and each can only be the program's output, by way of `if`s."""
    return Label() in collect_leaves(problem) and (Label(), False) not in _walk_grammar(problem)


def _is_if(expression: Expression) -> bool:
    return isinstance(expression, OperatorCall) and expression.operator == "if"


def _walk_grammar(problem: Problem) -> Iterator[tuple[Expression, bool]]:
    """Yield each reachable node of the productions, with whether it is the program's output there."""
    bodies = {rule.name: [production.body for production in rule.productions] for rule in problem.rules}
    pending: list[tuple[Expression, bool]] = [(NonterminalRef(problem.rules[0].name), True)]
    visited = set()
    while pending:
        yield (entry := pending.pop())
        node, is_output = entry
        if isinstance(node, NonterminalRef) and entry not in visited:
            visited.add(entry)
            pending += [(body, is_output) for body in bodies[node.name]]
        is_outer_if = is_output and _is_if(node)
        pending += [(child, is_outer_if and index > 0) for index, child in enumerate(get_arguments(node))]


def _find_label_productions(grammar: CompiledGrammar, class_count: int) -> Array:
    """Return [symbol, class]: a production of positive weight that is the class as a literal, or -1."""
    indices, encode = np.full((len(grammar.symbols), class_count), -1), grammar.lowering.encode_category
    for index, (body, production) in enumerate(zip(grammar.bodies, grammar.productions, strict=True)):
        if isinstance(body, Literal) and isinstance(body.value, bool | str) and production["weight"] > 0:
            label = encode(body.value) if isinstance(body.value, str) else int(body.value)
            if label < class_count:
                indices[production["symbol"], label] = index
    return indices


@inline
def _add_group(groups: LeafGroups, group: Any, label: Any, node: Any) -> Any:
    """Initialize `group` as empty, with its `label` and `node`, and return the index of the next group."""
    counts, class_count = get_pointer(groups.counts), groups.counts.shape[1]
    for cell in range(group * class_count, (group + 1) * class_count):
        counts[cell] = 0.0
    groups.row_counts[group], groups.labels[group], groups.nodes[group] = 0.0, label, node
    return group + 1


@inline
def _add_output_groups(groups: LeafGroups, group: Any) -> Any:
    """Initialize a group for each possible output, from `group` on, and return the index of the next."""
    for output in range(groups.counts.shape[1] + 1):
        group = _add_group(groups, group, output, -1)
    return group


@inline
def _number_labels(tables: ProductionTables, vm: VmWorkspace, groups: Any, tree: Tree, state: Any) -> Any:
    """Replace each `label()` by the complement of a new group's index, and return the group count."""
    group_count = groups.counts.shape[1] + 1
    for constant in range(state.constant_count):
        node = vm.constant_nodes[constant]
        if node >= 0 and tables.productions[get_production(tree.nodes[node])].value == CLASS_VALUE:
            vm.constants[constant] = ~group_count
            group_count = _add_group(groups, group_count, np.int64(tree.values[node]), node)
    return group_count


@inline
def _locate_literals(tables: ProductionTables, vm: VmWorkspace, constant_count: Any) -> None:
    """Set `vm.constant_nodes` for literals too, which the assembler leaves at -1."""
    constant = index = 0
    while constant < constant_count:
        if tables.steps[np.uint32(vm.steps[index]), _OPCODE] < FORWARD_STEP:
            vm.constant_nodes[constant], constant = vm.steps[index] >> 32, constant + 1
        index += 1


@inline
def _mark_outer_if(vm: VmWorkspace, work: LeafWorkspace, location: Any, reader: Any) -> bool:
    """Return whether an `if` wrote the `location` that instruction `reader` reads, and mark it if so."""
    if location < len(vm.constants):
        return False
    writer = reader - 1
    while vm.code[writer, _RESULT] != location:
        writer -= 1
    work.is_outer_if[writer] = vm.code[writer, _OPCODE] == Op.IF
    return bool(work.is_outer_if[writer])


@inline
def _number_branches(tables: ProductionTables, vm: VmWorkspace, work: Any, tree: Tree, state: Any) -> Any:
    """Give each branch its own groups, and return the counts of groups, of constants and of `work.swaps`.

    A constant branch is replaced by the complement of its group's index. A computed branch has a group for
    each output, and alternates with a constant that holds the complement of the first one's index.
    """
    groups, class_count = work.groups, work.groups.counts.shape[1]
    group_count, constant_count, swap_count = class_count + 1, state.constant_count, 0
    _locate_literals(tables, vm, state.constant_count)
    work.is_outer_if[: state.length] = False
    _mark_outer_if(vm, work, assembler.get_result_location(vm, state), state.length)
    for instruction in range(state.length - 1, -1, -1):
        for field in range(_IF_TRUE, _IF_FALSE + 1 if work.is_outer_if[instruction] else 0):
            location = np.int64(vm.code[instruction, field])
            if _mark_outer_if(vm, work, location, instruction):
                continue
            group, constant = group_count, constant_count
            if 0 <= location < len(vm.constants):
                original = get_constant_slot(vm, location)  # the function is its own inverse
                node, label = vm.constant_nodes[original], min(np.int64(vm.constants[original]), class_count)
                # Unless the constant is its node's entire production, other operands may read it too.
                is_entire_production = tables.productions[get_production(tree.nodes[node])].size == 1
                constant = original if is_entire_production else constant
                group_count = _add_group(groups, group, label, node if is_entire_production else -1)
            else:
                swap = work.swaps[swap_count]
                swap[0], swap[1], swap[2] = instruction, field, location
                group_count, swap_count = _add_output_groups(groups, group), swap_count + 1
            vm.constants[constant], vm.code[instruction, field] = ~group, get_constant_slot(vm, constant)
            constant_count = max(constant_count, constant + 1)
    return group_count, constant_count, swap_count


@inline
def _swap_computed_branches(vm: VmWorkspace, swaps: Array) -> None:
    """Switch each computed branch between its own value and the constant that identifies its groups."""
    for swap in swaps:
        vm.code[swap[0], swap[1]], swap[2] = swap[2], vm.code[swap[0], swap[1]]


@inline
def _decode_group(output: Any, class_count: Any) -> Any:
    """Return the group of an `output`, which is a category's code or the complement of a group's index."""
    return min(np.int64(output), class_count) ^ (np.int64(output) >> 63)


@inline
def _count_rows(vm: VmWorkspace, work: LeafWorkspace, state: Any, swap_count: Any) -> bool:
    """Add each row's weight to its group and class. Return whether every row has an output."""
    blocks, counts, class_count = work.blocks, get_pointer(work.groups.counts), work.groups.counts.shape[1]
    row_counts, computed_outputs = get_pointer(work.groups.row_counts), get_pointer(work.computed_outputs)
    for block in range(len(blocks)):
        if swap_count:
            _swap_computed_branches(vm, work.swaps[:swap_count])
            outputs = evaluate_block(vm, state, blocks, block)
            for lane in range(blocks.shape[2]):
                if np.isnan(outputs[lane]):
                    return False
                computed_outputs[lane] = min(max(outputs[lane], 0), class_count)  # 0 in a constant branch
            _swap_computed_branches(vm, work.swaps[:swap_count])
        outputs, targets = evaluate_block(vm, state, blocks, block), get_pointer(blocks[block, TARGET_COLUMN])
        weights = get_pointer(blocks[block, WEIGHT_COLUMN])
        for lane in range(blocks.shape[2] if swap_count else 0):
            outputs[lane] -= computed_outputs[lane]
        for lane in range(blocks.shape[2]):
            if np.isnan(outputs[lane]):
                return False
            group = _decode_group(outputs[lane], class_count)
            counts[group * class_count + np.int64(targets[lane])] += weights[lane]
        for lane in range(0 if work.row_weight else blocks.shape[2]):
            row_counts[_decode_group(outputs[lane], class_count)] += weights[lane] > 0
    return True


@inline
def _fit_label(tables: ProductionTables, work: LeafWorkspace, tree: Tree, group: Any) -> None:
    """Set the label of `group`, in `tree` too, to the heaviest class that its node may hold."""
    groups, node, label = work.groups, work.groups.nodes[group], work.groups.labels[group]
    production = tables.productions[get_production(tree.nodes[node])]
    counts, literals = groups.counts[group], work.label_productions[production.symbol]
    for candidate in range(len(counts)):
        is_better = label == len(counts) or counts[candidate] > counts[label]
        if is_better and (production.value == CLASS_VALUE or literals[candidate] >= 0):
            label = candidate
    if production.value == CLASS_VALUE:
        tree.values[node] = label
    elif label != groups.labels[group]:
        tree.nodes[node] = get_level(tree.nodes[node]) * LEVEL_UNIT + literals[label]
    groups.labels[group] = label


@inline
def _compute_auc_loss(groups: LeafGroups, group_count: Any) -> float:
    """Return 1 minus the one-versus-rest area under the ROC curve, averaged over the classes.

    It compares all pairs of groups, which are few. `losses.compute_loss` has rows, and must sort them.
    """
    counts, total, ranked_classes = groups.counts, 0.0, 0
    for label in range(counts.shape[1]):
        misranked = pairs = 0.0
        for group in range(group_count):
            for other in range(group_count if counts[group, label] else 0):
                weight = counts[group, label] * (groups.totals[other] - counts[other, label])
                if weight:
                    margin = groups.probabilities[other, label] - groups.probabilities[group, label]
                    misranked += weight * (0.5 if abs(margin) < AUC_TOLERANCE else 1.0 * (margin > 0))
                    pairs += weight
        if pairs > 0:
            total, ranked_classes = total + misranked / pairs, ranked_classes + 1
    return total / max(ranked_classes, 1)


@inline
def _compute_loss(tables: ProductionTables, work: LeafWorkspace, tree: Tree, group_count: Any) -> float:
    """Fit the labels of the counted groups, and return the program's loss."""
    groups, loss = work.groups, 0.0
    for group in range(group_count):
        if groups.nodes[group] >= 0:
            _fit_label(tables, work, tree, group)
        counts, label, total = groups.counts[group], groups.labels[group], 0.0
        for index in range(len(counts)):
            total += counts[index]
            if work.loss == ERRORS:
                loss += counts[index] * (index != label)
        groups.totals[group], probabilities = total, groups.probabilities[group]
        if work.loss != ERRORS and total:
            row_weight = work.row_weight or total / groups.row_counts[group]
            estimate_probabilities(counts, row_weight, label, work.class_scales, probabilities)
            for index in range(len(counts) if work.loss == LOG_LOSS else 0):
                loss -= counts[index] * np.log(probabilities[index])
    return _compute_auc_loss(groups, group_count) if work.loss == AUC else loss


@kernel
@hot
def compute_classification_losses(
    tables: ProductionTables, vm: VmWorkspace, work: LeafWorkspace, programs: Population, start: int, end: int
) -> None:
    """Fit the labels of each unevaluated program from `start` up to `end` in place, and set its loss."""
    for index in range(start, end):
        if not np.isnan(programs.losses[index]):
            continue
        tree = get_tree(programs, index)
        state = assembler.assemble_tree(tables, tree, vm, False)
        group_count, constant_count, swap_count = _add_output_groups(work.groups, 0), state.constant_count, 0
        if work.loss != ERRORS and state.length:
            group_count, constant_count, swap_count = _number_branches(tables, vm, work, tree, state)
        elif work.fits_labels:  # the error count does not depend on how literal labels are grouped
            group_count = _number_labels(tables, vm, work.groups, tree, state)
        assembler.load_constants(vm, constant_count)
        is_defined = _count_rows(vm, work, state, swap_count)
        programs.losses[index] = _compute_loss(tables, work, tree, group_count) if is_defined else np.inf
