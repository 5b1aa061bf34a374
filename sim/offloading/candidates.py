"""Each owner's candidates: itself, then the helpers in range in descending CPU frequency, at each frequency level."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..task_settings import TaskSettings
from .cluster import Cluster
from .kernels import LINK


class Candidates:
    """Arrays have shape [owners, slots], with at most `max_candidates` slots. `is_valid` is false for padding."""

    def __init__(self, settings: TaskSettings, clusters: Sequence[Cluster], max_candidates: int | None) -> None:
        def concatenate_field(name: str, dtype: type = float) -> Any:
            return np.concatenate([np.zeros(0, dtype), *(getattr(cluster, name).ravel() for cluster in clusters)])

        sizes = np.array([len(cluster.ids) for cluster in clusters], int)
        levels = np.unique(settings.levels)[::-1]
        cpu_hz = concatenate_field("cpu_hz")
        makes_tasks = concatenate_field("makes_tasks", bool)
        link_duration_s = concatenate_field("link_duration_s")
        self.cpu_ends = np.cumsum([0, *sizes])
        owners = np.flatnonzero(makes_tasks)[:, None]
        self.cluster = np.searchsorted(self.cpu_ends, owners[:, 0], "right") - 1
        first_cpu = self.cpu_ends[self.cluster, None]
        size = sizes[self.cluster, None]
        link_offset = np.cumsum([0, *sizes**2])[self.cluster, None]  # offset of its cluster's link matrix

        members = np.arange(sizes.max(initial=1))
        member = np.minimum(members, size - 1)
        is_helper = (members < size) & ~makes_tasks[first_cpu + member]
        is_helper &= link_duration_s[link_offset + (owners - first_cpu) * size + member] > 0
        competitor_counts = np.maximum(np.bincount((first_cpu + member)[is_helper], minlength=len(cpu_hz)) - 1, 0)
        helper_counts = is_helper.sum(axis=1, keepdims=True)
        fastest = np.argsort(np.where(is_helper, -cpu_hz[first_cpu + member], 0), axis=1, kind="stable")
        slots = np.arange((helper_counts.max(initial=0) + 1) * len(levels))[:max_candidates]
        self.is_valid = slots < (helper_counts + 1) * len(levels)
        self.member = np.hstack([owners - first_cpu, fastest])[:, slots // len(levels)] * self.is_valid
        self.cpu = first_cpu + self.member
        self.level = np.broadcast_to(levels[slots % len(levels)], self.is_valid.shape)
        self.ids = concatenate_field("ids", int)[self.cpu]
        self.cpu_hz = cpu_hz[self.cpu] * self.level

        pairs = (link_offset + self.member * size)[:, :, None] + self.member[:, None]
        self.links = np.empty(pairs.shape, LINK)
        self.links["s_per_bit"] = 1 / concatenate_field("rate_bps").clip(1e-9)[pairs]
        self.links["duration_s"] = link_duration_s[pairs]
        self.links["predicted_s"] = concatenate_field("predicted_duration_s")[pairs]
        linked = self.is_valid[:, :, None] & self.is_valid[:, None] & (self.links["duration_s"] > 0)
        linked &= self.member[:, :, None] != self.member[:, None]
        total_s_per_bit = np.bincount(linked.nonzero()[0], self.links["s_per_bit"][linked], len(owners))
        self.mean_s_per_bit = total_s_per_bit / np.maximum(linked.sum(axis=(1, 2)), 1)

        def compute_distance_to_owner(name: str) -> Floats:
            vectors = concatenate_field(name).reshape(-1, 2)
            return np.linalg.norm(vectors[self.cpu] - vectors[owners], axis=2)

        columns = (self.cpu == owners, competitor_counts[self.cpu] * settings.rate_hz, self.cpu_hz, self.level,
                  compute_distance_to_owner("xy"), compute_distance_to_owner("velocity"), helper_counts)  # fmt: skip
        self.static_features = np.stack(np.broadcast_arrays(*columns), axis=2)
