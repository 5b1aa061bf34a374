"""The `vehicles` table of a scenario."""

from typing import Self

from pydantic import Field, model_validator

from .core.settings import NonNegative, Positive, Settings, Share


class VehicleSettings(Settings):
    """Roles, CPUs and power."""

    task_share: Share = 0.3
    """The fraction of vehicles that generate tasks and learn to offload them. The others only execute subtasks."""
    min_cpu_hz: Positive = 1e9
    """The lower bound of the uniform distribution of CPU frequencies."""
    max_cpu_hz: Positive = 3e9
    """The upper bound of the uniform distribution of CPU frequencies."""
    hardware_classes: int = Field(1, ge=1, le=64)
    """The number of hardware classes, which are equally likely. With tasks.kinds, they set subtasks' run times."""
    background_load: float = Field(0.0, ge=0, le=0.99)
    """The upper bound of the hidden, uniformly distributed fraction of a CPU that subtasks cannot use in an episode."""
    flops_per_cycle: Positive = 16.0
    """FLOPs per cycle, for `cycles_per_sample = "flops"`. The default is two 128-bit multiply-add units."""
    tx_w: Positive = 1.5
    """Transmit power to a site."""
    rx_w: NonNegative = 1.3
    """Power while receiving, for each link."""
    compute_w: NonNegative = 1.1
    """Power while computing."""

    @model_validator(mode="after")
    def _validate_cpu_range(self) -> Self:
        self.require_order("min_cpu_hz", "max_cpu_hz")
        return self
