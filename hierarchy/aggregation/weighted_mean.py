"""The weighted mean of the children's models, accumulated one model at a time, for the strategies that need no more."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import strategy as stock

from ...sim.core.arrays import Model
from ..protocol.flower_compat import aggregate_metricrecords, build_array_record, read_array_record
from ..protocol.spill import MIN_SPILL_BYTES, evict_pages

MEAN_STRATEGIES = (stock.FedAvg, stock.FedAvgM, stock.FedAdam, stock.FedAdagrad, stock.FedYogi)
"""Their `aggregate_train` reads the replies only through FedAvg's weighted mean. FedProx inherits FedAvg's."""
SUM_PREFIX = "sum:"
"""Those strategies pass a reply's further `ArrayRecord` with such a name to their parent, summed over the children."""
Records = dict[str, Any]


def needs_only_mean(strategy: stock.Strategy) -> bool:
    """Return whether `strategy` gives the same result for the replies as for one reply that is their weighted mean."""
    overrides = (
        name in vars(owner)
        for owner in (strategy, *type(strategy).__mro__)
        if not any(owner is cls for cls in (*MEAN_STRATEGIES, stock.Strategy))
        for name in ("aggregate_train", "aggregate_records", "_check_and_log_replies")
    )
    return (
        isinstance(strategy, stock.FedAvg)
        and strategy.train_metrics_aggr_fn is aggregate_metricrecords
        and not any(overrides)
    )


def accumulate_mean(models: Iterable[Model], weights: Sequence[float], sent: Model) -> tuple[Model, set[str]]:
    """Return the weighted mean of `models`, and the names of the arrays in which all of them equal `sent`.

    The order and precision of the operations are Flower's. float16 accumulates in float32, and integers in float64.
    """
    total_weight = sum(weights)
    mean: Model = {}
    unchanged_names = set(sent)
    for model, weight in zip(models, weights, strict=True):
        fraction = weight / total_weight
        for name, array in model.items():
            term = array.astype(np.float32) * fraction if array.dtype == np.float16 else array * fraction
            if name in mean:
                mean[name] += term
            else:
                mean[name] = np.asarray(term)
            if name in unchanged_names and np.count_nonzero(array != sent[name]):
                unchanged_names.remove(name)
            if array.nbytes >= MIN_SPILL_BYTES:
                evict_pages(array)
    return mean, unchanged_names


def is_summable(records: Records) -> bool:
    """Return whether `sum_records` covers all `records` that Flower's mean would read or reject."""
    return all(
        name.startswith(SUM_PREFIX) if isinstance(record, ArrayRecord) else isinstance(record, ConfigRecord)
        for name, record in records.items()
    )


def sum_records(replies: Iterable[Records]) -> Records:
    """Return, by name, the sum of the `ArrayRecord`s in `replies`."""
    totals: dict[str, Model] = {}
    for records in replies:
        for record_name, record in records.items():
            if isinstance(record, ArrayRecord):
                total = totals.setdefault(record_name, {})
                for name, array in read_array_record(record).items():
                    total[name] = np.asarray(total[name] + array) if name in total else array
                    evict_pages(array)
    return {record_name: build_array_record(total) for record_name, total in totals.items()}


def average_metrics(metrics: Sequence[dict[str, Any]], weights: Sequence[float], keys: Iterable[str]) -> dict[str, Any]:
    """Return the weighted mean of each of `keys`, which is a number or a list, summed in Flower's order."""
    total_weight = sum(weights)
    fractions = [weight / total_weight for weight in weights]

    def average_values(values: Iterable[float]) -> float:
        mean = 0.0
        for value, fraction in zip(values, fractions, strict=True):  # `sum` compensates, from Python 3.12
            mean += value * fraction
        return mean

    columns = {key: [reply[key] for reply in metrics] for key in keys}
    return {
        key: list(map(average_values, zip(*column, strict=True)))
        if isinstance(column[0], list)
        else average_values(column)
        for key, column in columns.items()
    }
