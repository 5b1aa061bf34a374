"""The features that a policy observes for each candidate. A network receives asinh(value / scale)."""

from collections.abc import Sequence

import numpy as np

from ..core.exceptions import InputError, format_unknown_name

FEATURES = {
    # Computed at each decision, in the order of `kernels.compute_features`.
    "finish": 0.05,
    "ahead": 0.02,
    "delay": 0.02,
    "whole": 0.1,
    "run": 0.05,
    "wait": 0.05,
    "transfer": 0.05,
    "backlog": 0.2,
    "link": 3.0,
    "bound": 0.02,
    "optimistic": 0.02,
    "children": 0.02,
    "frontier": 0.02,
    "slack": 0.02,
    "previous": 1.0,
    # Independent of the schedule, in the order of `Workload.static_features`.
    "remaining": 0.2,
    "progress": 0.5,
    "cycles": 1e8,
    "bits": 4e6,
    "kind": 1.0,
    "class": 1.0,
    "owner": 1.0,
    "contest": 2.0,
    "cpu": 2e9,
    "level": 1.0,
    "distance": 100.0,
    "speed": 3.0,
    "helpers": 5.0,
}
"""Names and scales."""

FEATURE_COLUMNS = {name: column for column, name in enumerate(FEATURES)}
FEATURE_SCALES = np.array([*FEATURES.values()])
IS_RELATIVE_FEATURE = np.isin([*FEATURES], ["finish", "ahead", "whole", "bound", "optimistic", "children", "frontier"])
"""A network gets these as the excess over the best candidate's."""

DEFAULT_FEATURES = (
    "finish", "ahead", "delay", "run", "wait", "transfer", "backlog", "link", "previous", "remaining",
    "progress", "owner", "contest",
)  # fmt: skip
DEFAULT_LOOKAHEAD = 200
"""How many plans are tried on a task's arrival."""


def get_feature_columns(names: Sequence[str]) -> list[int]:
    """Return the column index of each of `names`. Raises `InputError` for an unknown feature."""
    for name in names:
        if name not in FEATURE_COLUMNS:
            raise InputError(format_unknown_name("feature", name, FEATURE_COLUMNS))
    return [FEATURE_COLUMNS[name] for name in names]
