"""Building a tier's strategy from its settings, and refusing one that cannot serve there."""

import copy
import inspect
import logging
from typing import Any

import numpy as np
from flwr.serverapp import strategy as stock

from ...sim.core.exceptions import InputError, format_error, format_unknown_name
from ...sim.core.plugins import load_plugin
from ..protocol.flower_compat import DifferentialPrivacyAdaptiveBase, DifferentialPrivacyFixedClippingBase
from ..protocol.messages import WEIGHT_KEY
from ..settings import TierSettings, TiersSettings
from ..strategies import FedAsync, FedBuff, FedNova, Scaffold
from .model_view import StrategyCategory
from .weighted_mean import needs_only_mean

STOCK_STRATEGIES = {
    name: factory
    for name in stock.__all__
    if isinstance(factory := getattr(stock, name), type) and stock.Strategy in factory.__mro__[1:]
}
STRATEGIES: dict[str, Any] = STOCK_STRATEGIES | {cls.__name__: cls for cls in (FedAsync, FedBuff, FedNova, Scaffold)}
ROOT_TIERS = ("cloud", "hap")
PRIVACY_STRATEGIES = (DifferentialPrivacyFixedClippingBase, DifferentialPrivacyAdaptiveBase)
CLIPPED_BY_CLIENTS = (
    stock.DifferentialPrivacyClientSideFixedClipping,
    stock.DifferentialPrivacyClientSideAdaptiveClipping,
)
ROBUST_STRATEGIES = (stock.FedMedian, stock.FedTrimmedAvg, stock.MultiKrum, stock.Bulyan)
OPTIMIZERS = (stock.FedAvgM, stock.FedAdam, stock.FedAdagrad, stock.FedYogi, stock.QFedAvg, FedBuff, FedNova)


def build_strategy(key: str, settings: TierSettings, module_directory: str, cap: int) -> stock.Strategy:
    """Return a new instance of a tier's strategy. `key` is its table, and `cap` its maximum number of children."""
    logging.getLogger("flwr").setLevel(logging.ERROR)  # each instance would log each of its steps
    factory = load_plugin(f"{key}.strategy", settings.strategy, STRATEGIES, module_directory)
    options: dict[str, Any] = copy.deepcopy(settings.options)
    if (
        isinstance(factory, type)
        and issubclass(factory, PRIVACY_STRATEGIES)
        and "strategy" in inspect.signature(factory).parameters
    ):
        inner = TierSettings.model_construct(
            strategy=str(options.pop("strategy", "FedAvg")), options=options.pop("strategy_options", {})
        )
        options = {
            "strategy": build_strategy(f"{key}.options", inner, module_directory, cap),
            "num_sampled_clients": cap,
        } | options
    try:
        if isinstance(factory, stock.Strategy):
            if options:
                raise ValueError("it is an instance, so it takes no options")
            return copy.deepcopy(factory)
        _check_options(factory, options)
        strategy = factory(**options)
    except Exception as error:
        raise InputError(f"{key}.options: {settings.strategy}: {format_error(error)}") from error
    if not isinstance(strategy, stock.Strategy):
        legacy_hint = ", but of Flower's older API" * hasattr(strategy, "aggregate_fit")
        raise InputError(f"{key}.strategy: {settings.strategy} is not a flwr.serverapp.strategy.Strategy{legacy_hint}")
    if isinstance(strategy, Scaffold):
        strategy.is_root = key.removeprefix("tiers.") in ROOT_TIERS
    return strategy


def _check_options(factory: Any, options: dict[str, Any]) -> None:
    """Validate `options`. Flower accepts any value, and fails at the first aggregation or not at all."""
    parameters = inspect.signature(factory).parameters
    for name, value in options.items():
        if name not in parameters:
            if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
                raise ValueError(format_unknown_name("option", name, parameters))
        elif factory in STRATEGIES.values():
            expected_type = parameters[name].annotation
            expected_type = {"float": float, "int": int, "str": str}.get(expected_type, expected_type)
            if name.endswith(("_fn", "_rule")) or name == "accountant":
                raise ValueError(f"{name} takes a Python object: name a function that builds the strategy")
            if expected_type in (float, int):
                max_value = 1 if name.startswith(("fraction", "beta")) else np.finfo(float).max
                if type(value) not in (int, expected_type) or not 0 <= value <= max_value:
                    limits = "from 0 to 1" if max_value == 1 else "of 0 or more"
                    raise ValueError(f"{name} must be {'a' if expected_type is float else 'a whole'} number {limits}")


def find_strategy_error(strategy: stock.Strategy, cap: int, over_vehicles: bool) -> str:
    """Return why the strategy's guarantee does not hold at this tier, or an empty string.

    `over_vehicles` says that all its children are vehicles, whose updates reach it unrounded.
    """
    if isinstance(strategy, stock.FedXgbBagging | stock.FedXgbCyclic):
        return "it joins XGBoost trees, and tiers pass on models of one fixed shape"
    if (min_children := get_min_children(strategy)) > cap:
        return f"it needs {min_children} children to be robust, and this tier takes {cap} at most"
    if any(isinstance(layer, CLIPPED_BY_CLIENTS) for layer in unwrap_strategy(strategy)) and not over_vehicles:
        return "vehicles would clip, but what reaches this tier is averaged or rounded; use server-side clipping"
    wrapped = [layer.strategy for layer in unwrap_strategy(strategy) if isinstance(layer, PRIVACY_STRATEGIES)]
    if any(type(inner).aggregate_train is not stock.FedAvg.aggregate_train for inner in wrapped):
        return "its noise is scaled for a weighted mean, so it can wrap only FedAvg or FedProx"
    return ""


def check_tier_strategies(tiers: TiersSettings, tier_names: list[str], module_directory: str) -> None:
    """Refuse `Scaffold` or `FedNova` where the aggregating `tier_names`, lowest first, would give a wrong result."""
    settings = {name: getattr(tiers, name) for name in tier_names}
    strategies = {name: build_strategy(f"tiers.{name}", table, module_directory, 1) for name, table in settings.items()}
    for name, strategy in strategies.items():
        prefix = f"tiers.{name}.strategy: {settings[name].strategy}"
        lower_tiers = list(strategies)[: list(strategies).index(name)]
        if isinstance(strategy, Scaffold):
            if not any(isinstance(strategies.get(root), Scaffold) for root in ROOT_TIERS):
                raise InputError(f"{prefix} keeps its control variate at the root; name it at the cloud or the HAP")
            for tier, table in settings.items():
                if table.trigger != "all" or table.rounds > 1:
                    raise InputError(
                        f"{prefix} needs each vehicle to know whether its update was delivered before it trains again; "
                        f'give tiers.{tier} the trigger "all" and rounds = 1'
                    )
                if not isinstance(strategies[tier], Scaffold) and not needs_only_mean(strategies[tier]):
                    raise InputError(
                        f"{prefix} needs the sum of the control variates' differences, which {table.strategy} at "
                        f"tiers.{tier} does not pass on; use Scaffold or FedAvg there"
                    )
        elif isinstance(strategy, FedNova):
            for tier in lower_tiers:
                if not isinstance(strategies[tier], FedNova):
                    raise InputError(
                        f"{prefix} normalizes each vehicle's update, but {settings[tier].strategy} at tiers.{tier} "
                        'averages them first; use FedNova there too, or the trigger "forward"'
                    )


def get_min_children(strategy: stock.Strategy) -> int:
    """For f attackers, Krum needs 2f + 3 (Blanchard et al., 2017), and Bulyan 4f + 3 (El Mhamdi et al., 2018)."""
    if isinstance(strategy, stock.MultiKrum):
        return max(2 * strategy.num_malicious_nodes + 3, strategy.num_nodes_to_select + strategy.num_malicious_nodes)
    return 4 * strategy.num_malicious_nodes + 3 if isinstance(strategy, stock.Bulyan) else 1


def unwrap_strategy(strategy: Any) -> list[Any]:
    """The strategy, and those that it wraps."""
    inner = getattr(strategy, "strategy", None)
    return [strategy, *unwrap_strategy(inner)] if isinstance(inner, stock.Strategy) else [strategy]


def classify_strategy(strategy: stock.Strategy) -> StrategyCategory:
    if any(isinstance(layer, PRIVACY_STRATEGIES) for layer in unwrap_strategy(strategy)):
        return "private"
    if any(isinstance(layer, OPTIMIZERS) for layer in unwrap_strategy(strategy)):
        return "optimizer"
    is_built_in = any(type(strategy).aggregate_train is cls.aggregate_train for cls in STRATEGIES.values())
    return "average" if is_built_in else "custom"


def is_protective(strategy: stock.Strategy) -> bool:
    """Return whether the strategy is private or robust, so that no update may bypass it."""
    return any(isinstance(layer, PRIVACY_STRATEGIES + ROBUST_STRATEGIES) for layer in unwrap_strategy(strategy))


def is_private(key: str, settings: TierSettings, module_directory: str, cap: int | None) -> bool:
    """Return whether the table `key` names a differential privacy strategy. `cap` is None for an absent tier."""
    try:
        plugin = load_plugin(f"{key}.strategy", settings.strategy, STRATEGIES, module_directory)
        if isinstance(plugin, type) and issubclass(plugin, PRIVACY_STRATEGIES):
            return True
        return classify_strategy(build_strategy(key, settings, module_directory, cap or 1)) == "private"
    except InputError:
        if cap is None:  # an absent tier's settings need not be valid
            return False
        raise


def get_weight_key(strategy: stock.Strategy) -> str:
    return str(getattr(unwrap_strategy(strategy)[-1], "weighted_by_key", WEIGHT_KEY))
