"""Selection rules: which learners train, and for how many local steps. docs/extending.md lists the table's fields."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from ....sim.core.exceptions import InputError
from ....sim.core.options import bind_options
from ....sim.core.plugins import load_plugin
from .contact import select_by_contact
from .fedcs import select_by_fedcs
from .oort import select_by_oort
from .sojourn import select_by_sojourn


class SelectionRule(Protocol):
    def __call__(self, learners: np.recarray, rng: np.random.Generator, /) -> Iterable[Any] | Mapping[int, int]:
        """Return rows of `learners`, their ids, a mask, or a mapping from each selected id to its local steps."""


SELECTION_RULES: dict[str, SelectionRule | None] = {
    "all": None,
    "random": None,
    "oort": select_by_oort,
    "fedcs": select_by_fedcs,
    "sojourn": select_by_sojourn,
    "contact": select_by_contact,
}
"""None marks the rules that read no field, for which no link is predicted."""


def load_selection_rule(key: str, settings: Any, module_directory: str) -> SelectionRule | None:
    """Return the rule of the service table `key` with its `select_options` bound, and `select_share` as `share`."""
    rule = load_plugin(f"{key}.select", settings.select, SELECTION_RULES, module_directory)
    if settings.select in ("all", "random"):
        if settings.select_options:
            raise InputError(f'{key}.select_options: "{settings.select}" takes no options')
        return None
    if not callable(rule):
        raise InputError(f"{key}.select: it must be a function of (learners, rng)")
    options = dict(settings.select_options)
    if rule in SELECTION_RULES.values() and "share" in inspect.signature(rule).parameters:
        options.setdefault("share", settings.select_share)
    return bind_options(f"{key}.select_options", rule, options, positional_count=2)
