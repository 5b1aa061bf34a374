"""The scenario's `[tiers]` and `[routing]` tables. Nothing here loads Flower."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from ..sim.core.settings import NonNegative, Positive, Settings, Share


class TierSettings(Settings):
    """How one tier averages."""

    strategy: str = "FedAvg"
    """A strategy of flwr.serverapp.strategy, "FedAsync", "FedBuff", "FedNova", "Scaffold" or "module:attribute"."""
    options: dict[str, JsonValue] = {}
    """Its keyword arguments."""
    rounds: int = Field(1, ge=1, le=1000)
    """How many times it averages before it reports."""
    eta: Positive = 1.0
    """The server step: the new model is w + eta (the strategy's result - w)."""
    repeatable_noise: bool = False
    """Draw privacy noise from the seed. Whoever has the scenario can then remove it."""
    trigger: Literal["all", "deadline", "buffer", "forward"] = "all"
    """When it aggregates: once no update is outstanding, every deadline_s, on every buffer_size arrivals, or never."""
    deadline_s: float = Field(10.0, ge=1e-3, le=1e7)
    """The time between aggregations under the trigger "deadline"."""
    buffer_size: int = Field(10, ge=1, le=1_000_000)
    """The number of updates in an aggregation under the trigger "buffer"."""
    staleness: str = "polynomial"
    """The factor of a late update's step: "polynomial", "constant", "hinge", or a function as "module:attribute"."""
    staleness_options: dict[str, JsonValue] = {}
    """Its keyword arguments: exponent for "polynomial", and slope and threshold for "hinge"."""
    max_staleness: int = Field(20, ge=0)
    """An update whose base is older by more versions than this is dropped as stale."""

    @model_validator(mode="after")
    def _validate_trigger(self) -> Self:
        if self.rounds > 1 and self.trigger != "all":
            raise ValueError(f'rounds = {self.rounds} needs the trigger "all", but the trigger is "{self.trigger}"')
        if self.trigger == "forward" and (self.strategy.lower() != "fedavg" or self.options or self.eta != 1):
            raise ValueError('the trigger "forward" never aggregates, so it takes no strategy, options or eta')
        return self


class TiersSettings(Settings):
    cluster: TierSettings = TierSettings()
    """At cluster heads."""
    rsu: TierSettings = TierSettings()
    """At roadside units."""
    uav: TierSettings = TierSettings()
    """At drones."""
    cloud: TierSettings = TierSettings()
    """At the wired root."""
    hap: TierSettings = TierSettings()
    """At the high-altitude platform."""


class RoutingSettings(Settings):
    """How updates find their way to the HAP (Shinde and Tarchi)."""

    planner: str = "joint"
    """One of "joint", "mdp", "mdp-md", "mdp-ra", "c-fl", "md-fl", "ra-fl", "fedr-fl", "nearest-uav", or
    "module:attribute"."""
    interval_s: float = Field(5.0, ge=0.01, le=1e6)
    """The time between plans when the root's trigger is not "all". Otherwise there is one plan in each round."""
    cost: Literal["round", "fair", "paper"] = "round"
    """What planners minimise: one round in which updates must reach the HAP, or training to its end."""
    time_weight: NonNegative = 0.5
    """The cost of a second (eta 1)."""
    energy_weight: NonNegative = 0.5
    """The cost of a joule for each learner (eta 2)."""
    moves: int = Field(450_000, ge=0, le=10**9)
    """The most changes that "joint" tries; fewer with under 100 senders, or over 15 to a site."""
    pre_flop: NonNegative = 1e4
    """A site's work to take in one model (psi pre)."""
    average_flop: NonNegative = 1e5
    """Its work to add one model to the average (psi FA)."""
    post_flop: NonNegative = 1e4
    """Its work to pass the average on (psi post)."""
    convergence: Positive = 1000.0
    """A federation of n learners needs this over the root of n iterations (C)."""
    penalty_weight: NonNegative = 1.0
    """The cost of the error that too few iterations leave (w 1)."""
    penalty_spread: float = Field(0.3, gt=0, le=100)
    """The standard deviation of that error with no iterations (gamma bar)."""
    enough_share: Share = 0.7
    """The part of the needed iterations that sets a site's bit in the MDP's state (zeta)."""
    discount: float = Field(0.9, ge=0, lt=1)
    """Of value iteration (gamma)."""
    tolerance: NonNegative = 0.01
    """Value iteration stops when no value moves by more (epsilon)..."""
    sweeps: int = Field(200, ge=1, le=100_000)
    """...or after this many sweeps (Delta)."""
    fedr_share: Share = 0.7
    """The odds that "fedr-fl" selects a vehicle (P sel)."""
    plan_bytes: int = Field(25_000, ge=1, le=10**12)
    """The model's size in `motorcade plan`. A run takes its real size."""
    plan_work_s: NonNegative = 0.000752
    """A vehicle's work in `motorcade plan`. A run takes `work_s`."""

    def count_aggregation_flop(self, child_count: Any) -> Any:
        """Return a site's work to aggregate `child_count` models, which is a number or an array."""
        return child_count * (self.pre_flop + self.average_flop) + self.post_flop
