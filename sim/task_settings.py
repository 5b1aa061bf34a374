"""The scenario's `[tasks]` table."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .core.settings import NonNegative, Positive, ResolvedPath, Settings, Share


class TaskSettings(Settings):
    """The tasks that task vehicles generate."""

    rate_hz: float = Field(1.0, gt=0, le=100)
    """The mean number of tasks that each task vehicle generates per second."""
    deadline_s: Positive = 5.0
    """A task that takes longer than this fails, and its latency counts as this value."""
    min_cycles: Positive = 1e8
    """The lower bound of a task's total CPU cycles, which are uniformly distributed."""
    max_cycles: Positive = 1.2e9
    """The upper bound of a task's total CPU cycles."""
    min_bits: NonNegative = 1e6
    """The lower bound of a task's input size and each subtask's output size, which are uniformly distributed."""
    max_bits: NonNegative = 8e6
    """The upper bound of a task's input size and each subtask's output size."""
    min_subtasks: int = Field(6, ge=1, le=100)
    """The lower bound of a task's number of subtasks, which is uniformly distributed."""
    max_subtasks: int = Field(12, ge=1, le=100)
    """The upper bound of a task's number of subtasks."""
    min_width: int = Field(2, ge=1, le=100)
    """The minimum number of subtasks in each layer between a task graph's entry and exit."""
    max_width: int = Field(4, ge=1, le=100)
    """The maximum number of subtasks in each layer between a task graph's entry and exit."""
    edge_share: Share = 0.5
    """The probability of an edge between two subtasks in adjacent layers."""
    graphs: ResolvedPath | None = None
    """A file or directory of task graphs (DOT, WfFormat or DAGBench) to use instead of random graphs."""
    cycles_per_unit: Positive | None = None
    """CPU cycles per unit of work in the `graphs` files. If unset, each graph is scaled to a random total."""
    bits_per_unit: NonNegative | None = None
    """Bits per unit of data in the `graphs` files. If unset, each graph's mean edge is scaled to a random size."""
    kinds: int = Field(1, ge=1, le=64)
    """The number of subtask kinds, which are equally likely."""
    heterogeneity: float = Field(0.0, ge=0, le=3)
    """The sigma of the hidden log-normal run-time factor of each pair of a kind and a hardware class."""
    run_time_factors: list[list[Annotated[float, Field(ge=1e-3, le=1e3)]]] | None = None
    """Your own factors instead: a row for each kind, with a column for each hardware class."""
    run_time_noise: float = Field(0.0, ge=0, le=3)
    """The sigma of a further log-normal factor, with mean 1, on each subtask's run time."""
    levels: list[Annotated[float, Field(gt=0, le=1)]] = Field([1.0], min_length=1, max_length=8)
    """The fractions of a CPU's frequency at which a subtask may run."""
    energy_weight: NonNegative = 0.0
    """The cost of a joule in seconds: policies minimise latency + energy_weight x energy."""
    kappa: NonNegative = 1e-27
    """The CPU's effective capacitance: a cycle at frequency f costs kappa f^2 joules."""
    sites: list[Literal["rsu", "uav"]] = Field([], max_length=2)
    """The tiers whose sites also execute subtasks, for the vehicles that they cover."""
    site_cpu_hz: Positive = 10e9
    """The CPU frequency of a site that executes subtasks, split evenly among the clusters that it covers."""

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        for quantity in ("cycles", "bits", "subtasks", "width"):
            self.require_order(f"min_{quantity}", f"max_{quantity}")
        return self
