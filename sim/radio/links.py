"""The gains and rates of many links at one instant, for planners and the offloading model."""

import copy
import math

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.plugins import load_plugin
from ..core.rng import SeedKey
from ..mobility.snapshot import Snapshot
from .channels import CHANNELS, TABULATED, BuiltInChannel
from .channels.tabulated import TABLE_SHAPE, tabulate_channel
from .gain import RADIO, Radios, compute_gains_over_noise, derive_link_seeds
from .rates import RateModel, compute_rate_bps
from .settings import LinkSettings, SiteLinkSettings, V2VSettings, convert_dbm_to_w

V2V = 3
"""The index in `Radios.kinds` of links between vehicles. The other indices are the tiers of sites."""


class Links:
    """With `has_cloud`, the root's radio is the cloud's gateway, which uses `links.uav`.

    A user's channel is imported from `module_directory`.
    """

    def __init__(self, settings: LinkSettings, seed: int, has_cloud: bool = False, module_directory: str = ".") -> None:
        self.settings = settings
        self.seed = seed
        self.rate_model = RateModel(float(settings.max_bits_per_hz), settings.rate_model == "mcs")
        root = settings.uav if has_cloud else settings.hap
        self.radios = _build_radios([settings.rsu, settings.uav, root, settings.v2v], module_directory)

    def resample(self, seed: int) -> "Links":
        """Return the same links with the shadowing and fading of `seed`."""
        links = copy.copy(self)
        links.seed = seed
        return links

    def compute_v2v_rate_bps(self, snapshot: Snapshot, a: Ints, b: Ints, *key: SeedKey) -> Floats:
        """Return the symmetric rates on the whole band between the rows `a` and `b`. `key` names the period."""
        v2v, ids = self.settings.v2v, snapshot.ids
        ground_m = np.linalg.norm(snapshot.xy[a] - snapshot.xy[b], axis=-1)
        link_ids = (np.minimum(ids[a], ids[b]) << 32) + np.maximum(ids[a], ids[b])
        zeros = np.zeros(len(a))
        gain = self.compute_gain_over_noise(np.full(len(a), V2V), ground_m, zeros, zeros > 0, link_ids, *key)
        return compute_rate_bps(v2v.bandwidth_hz, v2v.tx_w * gain, self.rate_model)

    def compute_gain_over_noise(
        self,
        tier: Ints,
        ground_m: Floats,
        rise_m: Floats,
        is_airborne: Bools,
        link_ids: Ints | None = None,
        *key: SeedKey,
    ) -> Floats:
        """Return gain over noise density, in Hz/W, of links to parents of `tier`.

        A child that `is_airborne` always has line of sight. The gains are means, unless `link_ids` identifies the
        links and `key` names the period, which then select their shadowing and fading.
        """
        return compute_gains_over_noise(
            self.radios,
            np.ascontiguousarray(tier, np.int64),
            np.ascontiguousarray(ground_m, float),
            np.ascontiguousarray(rise_m, float),
            np.ascontiguousarray(is_airborne, bool),
            np.ascontiguousarray([] if link_ids is None else link_ids, np.int64),
            derive_link_seeds(self.seed, *key),
        )


def _build_radios(links: list[SiteLinkSettings | V2VSettings], module_directory: str) -> Radios:
    radios = np.zeros(len(links), RADIO)
    tables: list[Floats] = []
    for radio, link in zip(radios, links, strict=True):
        key = f"links.{link.kind}.channel"
        channel = load_plugin(key, link.channel, CHANNELS[link.kind], module_directory)
        if isinstance(channel, BuiltInChannel):
            radio["model"], radio["area"] = channel
        else:
            radio["model"], radio["area"] = TABULATED, len(tables)
            tables.append(tabulate_channel(key, channel, link.carrier_hz))
        radio["carrier_hz"] = link.carrier_hz
        radio["noise_w_hz"] = convert_dbm_to_w(link.noise_dbm_hz)
        radio["has_shadowing"] = isinstance(link, V2VSettings) or link.shadowing
        radio["shadowing_db"] = link.shadowing_std_db if isinstance(link, V2VSettings) else math.nan
        radio["has_fading"] = link.fading != "none"
        radio["rician_k"] = 10 ** (link.rician_k_db / 10) if link.fading == "rician" else 0.0
    return Radios(radios, np.array(tables).reshape(-1, *TABLE_SHAPE))
