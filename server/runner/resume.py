"""Decides whether a run directory can be resumed without losing results or mixing inputs."""

from pathlib import Path
from typing import Any

from ...sim.core.exceptions import InputError
from ..config.scenario import Scenario
from ..federation.scheduler import Federation
from ..storage.checkpoint import read_checkpoint
from ..storage.input_hashes import Inputs, check_files
from ..storage.integrity import check_tables_unmodified, count_rounds
from ..storage.output_directory import check_same_scenario
from ..storage.schema import CHECKPOINT_FILE, SUMMARY_FILE
from .run_upgrade import check_format_1_inputs, list_format_1_tables, upgrade_federation_state

RESTART_ADVICE = "The results are unchanged. To run it again, choose an empty directory."


def read_resumable_state(directory: Path, federation: Federation, inputs: Inputs) -> dict[str, Any] | None:
    """Return the checkpoint's state, or None if the run starts at round 1. Raises `InputError` and writes nothing."""
    is_finished = (directory / SUMMARY_FILE).exists()
    if not (directory / CHECKPOINT_FILE).exists():
        # The first checkpoint follows the rows of round 1, so a run that was killed between them may restart.
        if is_finished or count_rounds(directory) > 1:
            raise InputError(f"--resume: {directory} has results but no {CHECKPOINT_FILE}. {RESTART_ADVICE}")
        return None
    state = read_checkpoint(directory / CHECKPOINT_FILE, federation.scenario.memory_budget_bytes)
    if "unstorable" in state:
        cause = f"the run could not store {state['unstorable']}"
        raise InputError(f"--resume: {directory} has no usable checkpoint, because {cause}. {RESTART_ADVICE}")
    scenario = federation.scenario
    stored_scenario = Scenario.model_validate(state["scenario"])
    check_same_scenario(stored_scenario, scenario, directory)
    stored_round = state["federation"]["round"]
    if is_finished and (round_count := count_rounds(directory)) > stored_round:
        cause = f"finished {round_count} rounds, but its checkpoint is of round {stored_round}"
        raise InputError(f"--resume: {directory} {cause}. {RESTART_ADVICE}")
    if stored_round > scenario.rounds:
        raise InputError(f"--resume: rounds is {scenario.rounds}, and {directory} already has {stored_round}")
    if (elapsed_s := state["federation"]["elapsed_s"]) > (scenario.duration_s or elapsed_s):
        raise InputError(f"--resume: duration_s is {scenario.duration_s:g}, and {directory} is at {elapsed_s:g} s")
    if state["inputs"] is None:
        check_format_1_inputs(state, stored_scenario, federation, inputs, directory)
        lengths = list_format_1_tables(directory, state["lengths"])
        check_tables_unmodified(directory, stored_round, lengths, state["federation"]["rows"])
        upgrade_federation_state(state, federation)
    else:
        check_files(state["inputs"]["files"], inputs["files"], scenario, directory)
        check_tables_unmodified(directory, stored_round, state["lengths"], state["federation"]["rows"])
    return state
