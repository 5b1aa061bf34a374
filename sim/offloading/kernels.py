"""The executor's inner loops: the actual schedule (Ye et al., eqs. 9 to 17), and the estimates that policies see."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from ..core.arrays import Bools, Floats, Ints
from ..core.jit import compile_kernel

RecordArray = NDArray[Any]


def _build_record_dtype(integer_fields: str, float_fields: str) -> np.dtype[Any]:
    return np.dtype(
        [(name, "i4") for name in integer_fields.split()] + [(name, "f8") for name in float_fields.split()], True
    )


SUBTASK = _build_record_dtype(
    "task in_from in_to out_from out_to "  # its edges are inputs[in_from:in_to] and children[out_from:out_to]
    "slot waiting "  # its candidate, and the number of its unfinished parents
    "critical_parent link_broken needed "  # the parent whose input arrived last; whether a link ended before an input
    "next_ready next_reserved previous_reserved "  # links in the ready list, and in its CPU's reservation list
    "current_slot best_slot",  # its candidate in the search's current plan, and in the best plan so far
    "ready start end output_bits result_bits "
    "tail "  # the minimum time that its descendants need
    "bound penalty_s",  # the task's expected end and its energy penalty, up to this subtask
)
TASK = _build_record_dtype("owner first last slots", "arrival deadline local_run_s")
INPUT = _build_record_dtype("source", "bits")
LINK = _build_record_dtype("", "s_per_bit duration_s predicted_s")
CPU = _build_record_dtype("last_reserved", "free_s")
QUEUE = _build_record_dtype("oldest next end cpu_from cpu_to", "")
"""A cluster's subtasks: those before `oldest` have run, and those before `next` are placed."""
DONE = -1
DROPPED = -2
"""Values of `waiting`."""

FINISH, AHEAD, DELAY, WHOLE, RUN, WAIT, TRANSFER, BACKLOG, LINK_DURATION = range(9)
BOUND, OPTIMISTIC, CHILDREN, FRONTIER, SLACK, PREVIOUS = range(9, 15)

DELAY_WEIGHT = 0.6
"""The weight of a delay to earlier tasks, relative to the task's own latency. 0.4 to 0.8 perform alike."""
LOOKAHEAD_SUBTASKS = 50
"""Larger tasks get no look-ahead, whose cost grows with the square of their size."""
LOOKAHEAD_BACKLOG = 600
"""Tasks that arrive behind more subtasks than this get no look-ahead, because each trial executes them all."""

as_index: Any = np.int64
"""A kernel is compiled again for each type of integer that it is called with, so calls use this one."""
kernel = register_jitable(_nrt=False)
"""These functions allocate nothing, and reference counting of their arrays would dominate their run time."""


class WorkloadTables(NamedTuple):
    """The data that is independent of the schedule. A slot indexes an owner's candidates; 0 is the owner."""

    tasks: RecordArray
    inputs: RecordArray
    children: Ints
    links: RecordArray
    """By owner and pair of slots."""
    cpu_of: Ints
    """By owner and slot."""
    run_s: Floats
    """By subtask and slot."""
    optimistic_s: Floats
    """By subtask and slot, PEFT's optimistic time from its end until the task's results are at the owner."""
    energy_penalty_s: Floats
    """By subtask and slot, the energy times `tasks.energy_weight`."""


class ScheduleState(NamedTuple):
    """A schedule. The executor holds three: the actual one, the planned one, and one for trial plans."""

    subtasks: RecordArray
    cpus: RecordArray


@compile_kernel()
def compute_longest_paths(source: Ints, target: Ints, edge_s: Floats, path_s: Floats) -> None:
    """Replace each subtask's run time in `path_s` with the longest path from its start to its task's end.

    `source`, `target` and the transfer time `edge_s` are by edge, sorted by source.
    """
    longest_s = 0.0
    for edge in range(len(source) - 1, -1, -1):
        longest_s = max(longest_s, edge_s[edge] + path_s[target[edge]])
        if edge == 0 or source[edge - 1] != source[edge]:
            path_s[source[edge]] += longest_s
            longest_s = 0.0


@compile_kernel()
def compute_optimistic_costs(tables: WorkloadTables, subtasks: RecordArray) -> None:
    """Fill `tables.optimistic_s`, which is zero on entry (Arabnejad and Barbosa, 2014), at each link's own rate."""
    for row in range(len(subtasks) - 1, -1, -1):
        task = tables.tasks[subtasks[row].task]
        for edge in range(subtasks[row].in_from, subtasks[row].in_to):
            parent = tables.inputs[edge].source
            for parent_slot in range(task.slots):
                min_s = np.inf
                for slot in range(1 if row == task.last else task.slots):
                    transfer_s = tables.inputs[edge].bits * tables.links[task.owner, parent_slot, slot].s_per_bit
                    min_s = min(min_s, transfer_s + tables.run_s[row, slot] + tables.optimistic_s[row, slot])
                tables.optimistic_s[parent, parent_slot] = max(tables.optimistic_s[parent, parent_slot], min_s)


# Execution.


@kernel
def enqueue_subtask(tables: WorkloadTables, subtasks: RecordArray, row: int, head: int, now_s: float) -> int:
    """Compute when subtask `row` is ready (eq. 14), insert it in the ready list at `head`, and return the new head."""
    subtask = subtasks[row]
    task = tables.tasks[subtask.task]
    ready = task.arrival
    critical_parent = -1
    link_broken = False
    for edge in range(subtask.in_from, subtask.in_to):
        parent = subtasks[tables.inputs[edge].source]
        link = tables.links[task.owner, parent.slot, subtask.slot]
        arrival_s = parent.end + tables.inputs[edge].bits * link.s_per_bit
        link_broken |= arrival_s > link.duration_s if link.duration_s <= now_s else now_s < link.predicted_s < arrival_s
        if arrival_s >= ready:
            ready = arrival_s
            critical_parent = tables.inputs[edge].source
    subtask.ready = ready
    subtask.critical_parent = critical_parent
    subtask.link_broken = link_broken
    before = -1
    after = head
    while after >= 0 and (subtasks[after].ready < ready or (subtasks[after].ready == ready and after < row)):
        before = after
        after = subtasks[after].next_ready
    subtask.next_ready = after
    if before < 0:
        return row
    subtasks[before].next_ready = row
    return head


@kernel
def reclaim_task(tables: WorkloadTables, subtasks: RecordArray, task: Any) -> float:
    """Drop the pending subtasks of `task`, and return the seconds that its owner needs to recompute missing results."""
    for row in range(task.first, task.last + 1):
        subtasks[row].needed = row == task.last
    redo_s = 0.0
    for row in range(task.last, task.first, -1):
        subtask = subtasks[row]
        on_owner = tables.cpu_of[task.owner, subtask.slot] == tables.cpu_of[task.owner, 0]
        if subtask.needed and not (subtask.waiting == DONE and on_owner):
            redo_s += tables.run_s[row, 0]
            for edge in range(subtask.in_from, subtask.in_to):
                subtasks[tables.inputs[edge].source].needed = True
        if subtask.waiting >= 0:
            subtask.waiting = DROPPED
    return redo_s


@kernel
def execute_subtasks(
    tables: WorkloadTables, state: ScheduleState, begin: int, stop: int, until_s: float, now_s: float
) -> None:
    """Run the subtasks from `begin` to `stop` that are ready by `until_s`, first come, first served (eqs. 15 and 16).

    Link durations are the actual ones up to `now_s`, and the predicted ones after it. An infinite `now_s` gives the
    actual schedule.
    """
    subtasks = state.subtasks
    head = as_index(-1)
    for row in range(begin, stop):
        if subtasks[row].waiting == 0:
            head = enqueue_subtask(tables, subtasks, row, head, now_s)
    while head >= 0 and subtasks[head].ready <= until_s:
        row = head
        subtask = subtasks[head]
        head = subtask.next_ready
        if subtask.waiting == DROPPED:
            continue
        task = tables.tasks[subtask.task]
        run_s = tables.run_s[row, subtask.slot]
        if subtask.link_broken:
            run_s = reclaim_task(tables, subtasks, task)
            row = task.last
            subtasks[row].ready = subtask.ready
            subtasks[row].critical_parent = subtask.critical_parent
            subtask = subtasks[row]
        cpu = state.cpus[tables.cpu_of[task.owner, subtask.slot]]
        subtask.start = max(subtask.ready, cpu.free_s) if run_s > 0 else subtask.ready
        subtask.end = subtask.start + run_s
        subtask.waiting = DONE
        if subtask.start > task.deadline:
            subtask.waiting = DROPPED
        elif run_s > 0:
            cpu.free_s = subtask.end
            subtask.previous_reserved = cpu.last_reserved
            cpu.last_reserved = row
        for edge in range(subtask.out_from, subtask.out_to):
            child = subtasks[tables.children[edge]]
            if child.waiting > 0:
                child.waiting -= 1
                if child.waiting == 0:
                    head = enqueue_subtask(tables, subtasks, tables.children[edge], head, now_s)


# HEFT's estimates.


@kernel
def reserve_cpu(tables: WorkloadTables, plan: ScheduleState, row: int, first_slot: int, stop_slot: int) -> float:
    """Reserve the first gap for subtask `row` on the slot where it finishes first, and return that finish time.

    Slots range from `first_slot` to `stop_slot`. The time includes returning a result to the owner, the energy penalty,
    and redoing the task if a link is predicted to end too soon. It is infinite if no slot is in range (eqs. 18 and 19).
    """
    subtasks = plan.subtasks
    subtask = plan.subtasks[row]
    previous = plan.subtasks[row - 1]
    task = tables.tasks[subtask.task]
    now_s = task.arrival
    best_finish = np.inf
    for slot in range(first_slot, stop_slot):
        owner_link = tables.links[task.owner, slot, 0]
        run_s = tables.run_s[row, slot]
        ready = now_s if owner_link.duration_s > now_s else np.inf
        may_disconnect = False
        for edge in range(subtask.in_from, subtask.in_to):
            parent = subtasks[tables.inputs[edge].source]
            link = tables.links[task.owner, parent.slot, slot]
            arrival_s = parent.end + tables.inputs[edge].bits * link.s_per_bit
            ready = max(ready, arrival_s if link.duration_s > now_s else np.inf)
            may_disconnect |= now_s < link.predicted_s < arrival_s
        if ready + run_s >= best_finish:
            continue
        cpu = plan.cpus[tables.cpu_of[task.owner, slot]]
        earliest = max(ready, cpu.free_s)
        start = np.inf
        next_reserved = -1
        upper = -1
        lower = cpu.last_reserved
        while True:  # through the CPU's reservations, from the last one back
            gap_start = max(earliest, subtasks[lower].end) if lower >= 0 else earliest
            if upper < 0 or gap_start + run_s <= subtasks[upper].start:
                start = gap_start
                next_reserved = upper
            if gap_start == earliest:
                break
            upper = lower
            lower = subtasks[lower].previous_reserved
        end = start + run_s
        may_disconnect |= now_s < owner_link.predicted_s < end + subtask.output_bits * owner_link.s_per_bit
        finish = end + subtask.result_bits * owner_link.s_per_bit + may_disconnect * task.local_run_s
        if finish + tables.energy_penalty_s[row, slot] < best_finish:
            best_finish = finish + tables.energy_penalty_s[row, slot]
            subtask.slot = slot
            subtask.next_reserved = next_reserved
            subtask.ready = ready
            subtask.start = start
            subtask.end = end
            subtask.bound = max(previous.bound, finish + subtask.tail)
            subtask.penalty_s = previous.penalty_s + tables.energy_penalty_s[row, slot]
    if best_finish < np.inf:
        cpu = plan.cpus[tables.cpu_of[task.owner, subtask.slot]]
        if subtask.next_reserved < 0:
            subtask.previous_reserved = cpu.last_reserved
            cpu.last_reserved = row
        else:
            subtask.previous_reserved = subtasks[subtask.next_reserved].previous_reserved
            subtasks[subtask.next_reserved].previous_reserved = row
    return best_finish


@kernel
def release_cpu(tables: WorkloadTables, plan: ScheduleState, row: int) -> None:
    """Undo the latest reservation."""
    subtask = plan.subtasks[row]
    if subtask.next_reserved < 0:
        cpu = plan.cpus[tables.cpu_of[tables.tasks[subtask.task].owner, subtask.slot]]
        cpu.last_reserved = subtask.previous_reserved
    else:
        plan.subtasks[subtask.next_reserved].previous_reserved = subtask.previous_reserved


@kernel
def roll_out_heft(
    tables: WorkloadTables, plan: ScheduleState, task: Any, row: int, first_slot: int, stop_slot: int
) -> float:
    """Return the task's expected end if HEFT assigns the subtasks after `row` to these slots, and set their `slot`."""
    last = row
    while last + 1 < task.last and reserve_cpu(tables, plan, last + 1, first_slot, stop_slot) < np.inf:
        last += 1
    for undone in range(last, row, -1):
        release_cpu(tables, plan, undone)
    return plan.subtasks[last].bound + plan.subtasks[last].penalty_s


@kernel
def estimate_frontier(tables: WorkloadTables, plan: ScheduleState, task: Any, row: int) -> tuple[float, float]:
    """Return the task's optimistic end through the children of `row`, and through other subtasks with a placed parent.

    Each of these subtasks is estimated by itself, on its best slot, after the reservations up to `row`.
    """
    subtasks = plan.subtasks
    children_end = others_end = subtasks[row].end
    for later_row in range(row + 1, task.last + 1):
        later = subtasks[later_row]
        is_child = has_placed_parent = False
        for edge in range(later.in_from, later.in_to):
            is_child |= tables.inputs[edge].source == row
            has_placed_parent |= tables.inputs[edge].source <= row
        if not has_placed_parent:
            continue
        min_end = np.inf
        for slot in range(1 if later_row == task.last else task.slots):
            run_s = tables.run_s[later_row, slot]
            start = 0.0
            for edge in range(later.in_from, later.in_to):
                if tables.inputs[edge].source <= row:
                    parent = subtasks[tables.inputs[edge].source]
                    s_per_bit = tables.links[task.owner, parent.slot, slot].s_per_bit
                    start = max(start, parent.end + tables.inputs[edge].bits * s_per_bit)
            cpu = plan.cpus[tables.cpu_of[task.owner, slot]]
            if run_s > 0:
                start = max(start, cpu.free_s)
                if cpu.last_reserved >= 0 and subtasks[cpu.last_reserved].start < start + run_s:
                    start = max(start, subtasks[cpu.last_reserved].end)
            min_end = min(min_end, start + run_s + tables.optimistic_s[later_row, slot])
        if is_child:
            children_end = max(children_end, min_end)
        else:
            others_end = max(others_end, min_end)
    return children_end, others_end


# Look-ahead search.


@kernel
def evaluate_plan(
    tables: WorkloadTables, actual: ScheduleState, plan: ScheduleState, trial: ScheduleState, queue: Any, task: Any
) -> tuple[float, float]:
    """Execute all known tasks, with `task` on the slots of `trial`. Return its cost, and the part due to delay."""
    for row in range(queue.oldest, task.last + 1):
        trial.subtasks[row].waiting = actual.subtasks[row].waiting
    for cpu in range(queue.cpu_from, queue.cpu_to):
        trial.cpus[cpu].free_s = plan.cpus[cpu].free_s
    execute_subtasks(tables, trial, as_index(queue.oldest), task.last + 1, np.inf, task.arrival)
    cost = trial.subtasks[task.last].end - task.arrival
    delay = 0.0
    for row in range(task.first, task.last):
        cost += tables.energy_penalty_s[row, trial.subtasks[row].slot]
    for earlier in range(actual.subtasks[queue.oldest].task, actual.subtasks[task.first].task):
        last = tables.tasks[earlier].last
        delay += DELAY_WEIGHT * (trial.subtasks[last].end - plan.subtasks[last].end)
    return cost + delay, delay


@kernel
def swap_slots(subtasks: RecordArray, begin: int, stop: int, slot_a: int, slot_b: int) -> None:
    """Set these subtasks' `slot` to their `current_slot`, with `slot_a` and `slot_b` exchanged."""
    for row in range(begin, stop):
        slot = subtasks[row].current_slot
        subtasks[row].slot = slot_b if slot == slot_a else slot_a if slot == slot_b else slot


@kernel
def search_plans(
    tables: WorkloadTables,
    actual: ScheduleState,
    plan: ScheduleState,
    trial: ScheduleState,
    queue: Any,
    task: Any,
    uniform_samples: Floats,
) -> None:
    """Set a new task's `best_slot` by simulated annealing from HEFT's plan, a row of `uniform_samples` per move."""
    subtasks = trial.subtasks
    begin = task.first + 1
    stop = as_index(task.last)
    roll_out_heft(tables, plan, task, begin - 1, as_index(0), as_index(task.slots))
    for row in range(begin, stop):
        subtasks[row].slot = subtasks[row].current_slot = subtasks[row].best_slot = plan.subtasks[row].slot
    cost = min_cost = evaluate_plan(tables, actual, plan, trial, queue, task)[0]
    move_count = len(uniform_samples) * min(task.slots - 1, 4) // 4
    for move in range(move_count):
        uniform = uniform_samples[move]
        subtask = subtasks[begin + int(uniform[0] * (stop - begin))]
        other_subtask = subtasks[begin + int(uniform[1] * (stop - begin))]
        old_slot = as_index(subtask.current_slot)
        new_slot = as_index(other_subtask.current_slot)
        if new_slot == old_slot:  # any other slot, biased towards fast ones
            new_slot = int(uniform[2] ** 2 * (task.slots - 1))
            new_slot += new_slot >= old_slot
        swap_slots(subtasks, begin, stop, old_slot, new_slot if uniform[3] < 0.2 else old_slot)
        if uniform[3] > 0.8:
            other_subtask.slot = old_slot
        elif uniform[3] > 0.6:
            child = tables.children[subtask.out_from + int(uniform[2] * (subtask.out_to - subtask.out_from))]
            subtasks[child].slot = new_slot * (child < stop)
        subtask.slot = new_slot
        new_cost = evaluate_plan(tables, actual, plan, trial, queue, task)[0]
        if new_cost < cost - 0.01 * min_cost * (1 - move / move_count) * np.log(uniform[4]):
            for row in range(begin, stop):
                subtasks[row].current_slot = subtasks[row].slot
                if new_cost < min_cost:
                    subtasks[row].best_slot = subtasks[row].slot
            cost = new_cost
            min_cost = min(new_cost, min_cost)


@kernel
def evaluate_candidate(
    tables: WorkloadTables,
    actual: ScheduleState,
    plan: ScheduleState,
    trial: ScheduleState,
    queue: Any,
    task: Any,
    slot: int,
    min_cost: float,
) -> tuple[float, float]:
    """Return the cost and delay of the best of three plans that put the next subtask on `slot`.

    The later subtasks follow the best plan so far, that plan with two slots exchanged, or HEFT. A plan that costs less
    than `min_cost` becomes the best.
    """
    subtasks = trial.subtasks
    row = as_index(queue.next)
    stop = as_index(task.last)
    best_result = (np.inf, 0.0)
    current_slot = as_index(subtasks[row].current_slot)
    for variant in range(slot == current_slot, 3):
        swap_slots(subtasks, row, stop, current_slot, slot if variant == 1 else current_slot)
        if variant == 2:
            roll_out_heft(tables, plan, task, row, as_index(0), as_index(task.slots))
            for later_row in range(row, stop):
                subtasks[later_row].slot = plan.subtasks[later_row].slot
        subtasks[row].slot = slot
        result = evaluate_plan(tables, actual, plan, trial, queue, task)
        if result[0] < min(best_result[0], min_cost):
            for later_row in range(row, stop):
                subtasks[later_row].best_slot = subtasks[later_row].slot
        if result[0] < best_result[0]:
            best_result = result
    return best_result


# From one decision to the next.


@kernel
def compute_features(
    tables: WorkloadTables,
    actual: ScheduleState,
    plan: ScheduleState,
    trial: ScheduleState,
    queue: Any,
    uniform_samples: Floats,
    features: Floats,
    mask: Bools,
) -> None:
    """Write `features` [slots, features] and `mask` [slots] for the next subtask of `queue`."""
    row = as_index(queue.next)
    subtask = plan.subtasks[queue.next]
    task = tables.tasks[subtask.task]
    now_s = task.arrival
    is_first = row == task.first + 1
    is_small = task.last - task.first - 1 <= LOOKAHEAD_SUBTASKS
    use_lookahead = len(uniform_samples) > 0 and is_small and task.first - queue.oldest <= LOOKAHEAD_BACKLOG
    if use_lookahead:
        if is_first:
            search_plans(tables, actual, plan, trial, queue, task, uniform_samples)
        trial.subtasks[row - 1].slot = actual.subtasks[row - 1].slot
        for later_row in range(row, task.last):
            trial.subtasks[later_row].current_slot = trial.subtasks[later_row].best_slot
    parents_end_s = now_s
    min_cost = np.inf
    for edge in range(subtask.in_from, subtask.in_to):
        parents_end_s = max(parents_end_s, plan.subtasks[tables.inputs[edge].source].end)
    for slot in range(as_index(task.slots)):
        finish = reserve_cpu(tables, plan, row, slot, slot + 1)
        if finish == np.inf:
            continue
        values = features[slot]
        mask[slot] = True
        values[FINISH] = finish - now_s
        values[AHEAD] = values[BOUND] = subtask.bound + subtask.penalty_s - now_s
        result_s = subtask.result_bits * tables.links[task.owner, slot, 0].s_per_bit
        penalty_s = finish - result_s - subtask.end  # for energy, and for a link that may end
        children_end = others_end = subtask.end + tables.optimistic_s[row, slot]
        values[OPTIMISTIC] = children_end + penalty_s - now_s
        if is_small:
            children_end, others_end = estimate_frontier(tables, plan, task, row)
        values[CHILDREN] = children_end + penalty_s - now_s
        values[FRONTIER] = max(children_end, others_end) + penalty_s - now_s
        values[SLACK] = others_end - children_end
        if use_lookahead:
            values[AHEAD], values[DELAY] = evaluate_candidate(tables, actual, plan, trial, queue, task, slot, min_cost)
            min_cost = min(min_cost, values[AHEAD])
        if is_first:
            values[WHOLE] = roll_out_heft(tables, plan, task, row, slot, slot + 1) - now_s
        release_cpu(tables, plan, row)
        cpu = plan.cpus[tables.cpu_of[task.owner, slot]]
        values[RUN] = tables.run_s[row, slot]
        values[WAIT] = subtask.start - subtask.ready
        values[TRANSFER] = subtask.ready - parents_end_s
        idle_from_s = plan.subtasks[cpu.last_reserved].end if cpu.last_reserved >= 0 else cpu.free_s
        values[BACKLOG] = max(idle_from_s, now_s) - now_s
        predicted_s = tables.links[task.owner, slot, 0].predicted_s
        values[LINK_DURATION] = max(min(predicted_s, task.deadline) - now_s, 0.0)
        values[PREVIOUS] = slot == plan.subtasks[row - 1].slot


@kernel
def estimate_unfinished_runs(
    tables: WorkloadTables, actual_tables: WorkloadTables, actual: ScheduleState, trial: ScheduleState, cpu: int,
    now_s: float,
) -> None:  # fmt: skip
    """In `trial`, replace the actual end of each subtask that is running or queued on `cpu` with its estimate."""
    shift_s = 0.0
    row = actual.cpus[cpu].last_reserved
    while row >= 0 and actual.subtasks[row].end > now_s:
        subtask = actual.subtasks[row]
        error_s = tables.run_s[row, subtask.slot] - actual_tables.run_s[row, subtask.slot]
        shift_s += error_s if subtask.start > now_s else max(error_s, now_s - subtask.end)
        row = subtask.previous_reserved
    trial.cpus[cpu].free_s = actual.cpus[cpu].free_s + shift_s
    row = actual.cpus[cpu].last_reserved
    while row >= 0 and actual.subtasks[row].end > now_s:
        subtask = actual.subtasks[row]
        trial.subtasks[row].end = subtask.end + shift_s
        shift_s -= tables.run_s[row, subtask.slot] - actual_tables.run_s[row, subtask.slot]
        row = subtask.previous_reserved


@kernel
def forecast_earlier_tasks(
    tables: WorkloadTables, actual_tables: WorkloadTables, actual: ScheduleState, plan: ScheduleState,
    trial: ScheduleState, queue: Any, task: Any,
) -> None:  # fmt: skip
    """On the arrival of `task`, predict the rest of the earlier tasks, and record their runs as reservations."""
    while actual.subtasks[queue.oldest].waiting < 0:
        queue.oldest += 1
    begin = tables.tasks[actual.subtasks[queue.oldest].task].first
    for row in range(begin, task.first):
        trial.subtasks[row] = actual.subtasks[row]
    for cpu in range(queue.cpu_from, queue.cpu_to):
        estimate_unfinished_runs(tables, actual_tables, actual, trial, cpu, task.arrival)
        plan.cpus[cpu].free_s = trial.cpus[cpu].free_s
        plan.cpus[cpu].last_reserved = -1
    for row in range(begin, task.first):
        plan.subtasks[row] = trial.subtasks[row]
    execute_subtasks(tables, plan, as_index(queue.oldest), as_index(task.first), np.inf, task.arrival)
    for cpu in range(queue.cpu_from, queue.cpu_to):
        plan.cpus[cpu].free_s = trial.cpus[cpu].free_s


@compile_kernel(_nrt=False)
def advance_clusters(
    tables: WorkloadTables, actual_tables: WorkloadTables, actual: ScheduleState, plan: ScheduleState,
    trial: ScheduleState, queues: RecordArray, slots: Ints, uniform_samples: Floats, features: Floats, mask: Bools,
) -> None:  # fmt: skip
    """Assign each cluster's subtask to its entry of `slots` (none if negative), and run to the next decision.

    `tables` has the estimated run times, and `actual_tables` the actual ones.
    Writes that decision to `features` [clusters, slots, features] and `mask` [clusters, slots].
    """
    for cluster in range(len(slots)):
        queue = queues[cluster]
        slot = slots[cluster]
        if slot >= 0:
            row = as_index(queue.next)
            reserve_cpu(tables, plan, row, slot, slot + 1)
            actual.subtasks[row].slot = slot
            queue.next += 3 if row + 1 == tables.tasks[actual.subtasks[row].task].last else 1
        if queue.next >= queue.end:
            execute_subtasks(actual_tables, actual, as_index(queue.oldest), as_index(queue.end), np.inf, np.inf)
            continue
        task = tables.tasks[actual.subtasks[queue.next].task]
        if queue.next == task.first + 1:
            execute_subtasks(actual_tables, actual, as_index(queue.oldest), as_index(task.first), task.arrival, np.inf)
            forecast_earlier_tasks(tables, actual_tables, actual, plan, trial, queue, task)
        compute_features(tables, actual, plan, trial, queue, uniform_samples, features[cluster], mask[cluster])
