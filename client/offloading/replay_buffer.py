"""A replay buffer, and batches drawn from several at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...sim.core.arrays import Floats, Ints, Model
from .settings import OffloadingSettings


@dataclass(frozen=True)
class ReplayBuffer:
    """Transitions, oldest first. Only the candidates that were allowed are kept."""

    rows: Floats
    """The features of all transitions' candidates, concatenated: [candidates, features]."""
    count: Ints
    """By transition, its number of rows."""
    action: Ints
    """By transition, the index of the chosen candidate among its rows."""
    reward: Floats
    """The discounted sum over `return_steps` steps."""
    skip: Ints
    """The offset to the transition that holds the next state; 0 if the task ends before it."""
    regret: Floats | None = None
    """By row, the teacher's cost above that of the transition's best candidate, in units of the reward."""

    def __len__(self) -> int:
        return len(self.count)

    def to_arrays(self) -> Model:
        """The keys are part of the checkpoint format: changing one needs a migration."""
        arrays = {"rows": self.rows, "count": self.count, "action": self.action, "reward": self.reward}
        return arrays | {"skip": self.skip} | ({} if self.regret is None else {"regret": self.regret})

    @classmethod
    def from_arrays(cls, arrays: Model) -> "ReplayBuffer":
        return cls(
            rows=arrays["rows"],
            count=arrays["count"],
            action=arrays["action"],
            reward=arrays["reward"],
            skip=arrays["skip"],
            regret=arrays.get("regret"),
        )

    @classmethod
    def empty(cls, feature_count: int) -> "ReplayBuffer":
        no_integers = np.zeros(0, np.int32)
        return cls(
            rows=np.zeros((0, feature_count), np.float32),
            count=no_integers,
            action=no_integers,
            reward=np.zeros(0, np.float32),
            skip=no_integers,
        )

    @classmethod
    def concatenate(cls, parts: Sequence["ReplayBuffer"], capacity: int | None = None) -> "ReplayBuffer":
        """Concatenate `parts`, keeping only the newest `capacity` transitions if that is given."""
        arrays = [part.to_arrays() for part in [part for part in parts if len(part)] or parts]
        columns = {key: np.concatenate([part[key] for part in arrays]) for key in arrays[0]}
        dropped_count = max(len(columns["count"]) - capacity, 0) if capacity else 0
        starts = dict.fromkeys(("rows", "regret"), columns["count"][:dropped_count].sum())
        return cls.from_arrays({key: column[starts.get(key, dropped_count) :] for key, column in columns.items()})


@dataclass(frozen=True)
class Batch:
    """Sampled transitions. Each tensor's leading dimension is the vehicle."""

    chosen_features: Tensor
    reward: Tensor
    discount: Tensor
    """Zero where the task ended."""
    next_candidates: Tensor
    """The concatenated candidates of each vehicle's next states: [vehicles, candidates, features]."""
    candidate_indices: Ints
    """Flat indices into `next_candidates`, [vehicles, batch, widest state], padded by repeating the last."""
    next_regret: Tensor | None
    """The teacher's regret for each of `candidate_indices`; infinite for padding."""

    def select_best_candidates(self, values: Tensor) -> Tensor:
        """Return the features of each next state's best candidate, given `values` [vehicles, candidates]."""
        best = self.candidate_indices[:, :, 0] + values.numpy().take(self.candidate_indices).argmax(axis=2)
        return _gather_rows(self.next_candidates.flatten(0, 1), best)


class BatchSampler:
    """Batches for a stack of vehicles, each from its own buffer and generator."""

    def __init__(
        self, buffers: Sequence[ReplayBuffer], rngs: Sequence[np.random.Generator], settings: OffloadingSettings
    ) -> None:
        self.transitions = transitions = ReplayBuffer.concatenate(buffers)
        self.features = torch.from_numpy(transitions.rows)
        self.first_row = np.cumsum(transitions.count) - transitions.count
        self.discount = (transitions.skip > 0) * np.float32(settings.discount**settings.return_steps)
        starts = np.cumsum([0, *map(len, buffers[:-1])])
        is_first = np.roll(transitions.skip == 0, 1)  # a buffer ends with a terminal transition
        self.first_transition = np.maximum.accumulate(np.arange(len(transitions)) * is_first)
        indices = [
            start + rng.integers(len(buffer), size=(settings.steps, settings.batch))
            for start, buffer, rng in zip(starts, buffers, rngs, strict=True)
        ]
        self.indices = iter(np.stack(indices, axis=1))

    def sample(self) -> Batch:
        """Return the batch of the next gradient step."""
        indices = next(self.indices)
        transitions = self.transitions
        skip = transitions.skip[indices]
        next_indices = indices + skip
        if transitions.regret is None:
            count = np.where(skip > 0, transitions.count[next_indices], 1)
        else:  # a terminal transition has no next state, so the imitation loss gets its task's first state instead
            next_indices = np.where(skip > 0, next_indices, self.first_transition[indices])
            count = transitions.count[next_indices]
        ends = count.cumsum(axis=1)
        width = ends[:, -1].max()
        starts = ends - count + width * np.arange(len(indices))[:, None]
        offsets = np.minimum(np.arange(count.max()), count[:, :, None] - 1)
        candidate_indices = starts[:, :, None] + offsets
        candidates = np.zeros((len(indices), width), np.int64)
        rows = self.first_row[next_indices][:, :, None] + offsets
        candidates.put(candidate_indices, rows)
        regret = None
        if transitions.regret is not None:
            is_padding = np.arange(count.max()) >= count[:, :, None]
            regret = torch.from_numpy(np.where(is_padding, np.float32(np.inf), transitions.regret[rows]))
        reward = torch.from_numpy(transitions.reward[indices])
        discount = torch.from_numpy(self.discount[indices])
        chosen = _gather_rows(self.features, self.first_row[indices] + transitions.action[indices])
        return Batch(
            chosen_features=chosen,
            reward=reward,
            discount=discount,
            next_candidates=_gather_rows(self.features, candidates),
            candidate_indices=candidate_indices,
            next_regret=regret,
        )


def _gather_rows(table: Tensor, index: Ints) -> Tensor:
    return table.index_select(0, torch.from_numpy(index.ravel())).view(*index.shape, -1)
