"""The `links` table of a scenario."""

import math
from typing import ClassVar, Literal

from pydantic import ConfigDict, Field, field_validator

from ..core.exceptions import format_unknown_name
from ..core.settings import Positive, Settings
from .channels import CHANNELS
from .codec_settings import CodecSettings

NOISE_DBM_HZ = -165.0
"""Thermal noise at 290 K, -174 dBm/Hz, plus a noise figure of 9 dB."""
DEFAULT_V2V_SHADOWING_DB = 3.0


def convert_dbm_to_w(power_dbm: float) -> float:
    return 10 ** (power_dbm / 10) / 1000


class ChannelSettings(Settings):
    kind: ClassVar[str]

    channel: str
    carrier_hz: float = Field(2e9, ge=1e8, le=1e11)
    """The carrier frequency."""
    fading: Literal["none", "rayleigh", "rician"] = "none"
    """Block fading, drawn for each link whenever routes are planned. Planners see only the mean."""
    rician_k_db: float = Field(10.0, ge=-30, le=40)
    """The Rician K factor: the power of the direct path over that of the scattered paths."""

    @field_validator("channel")
    @classmethod
    def _validate_channel(cls, name: str) -> str:
        if ":" in name:
            return name
        if name.lower() not in CHANNELS[cls.kind]:
            raise ValueError(format_unknown_name("channel", name, [*CHANNELS[cls.kind], "module:attribute"]))
        return name.lower()


class V2VSettings(ChannelSettings):
    """Between vehicles (Ye et al., eq. 5)."""

    kind = "v2v"

    channel: str = "fdto"
    """The path loss model: "fdto", "free-space", "tr37885-" with "highway", "urban" or "nlos", or your function."""
    carrier_hz: float = Field(5.9e9, ge=1e8, le=1e11)
    """The carrier frequency."""
    range_m: Positive = 200.0
    """The maximum distance of a link between vehicles."""
    bandwidth_hz: Positive = 20e6
    """The width of each cluster's band."""
    shared_band: bool = True
    """Whether a cluster's model transfers share its band. Otherwise each has the whole bandwidth."""
    power_dbm: float = Field(23.0, ge=-50, le=100)
    """Transmit power."""
    noise_dbm: float | None = Field(None, ge=-200, le=0)
    """Noise over the whole band. Unset, thermal noise plus a noise figure of 9 dB."""
    shadowing_db: float | None = Field(None, ge=0, le=30)
    """The standard deviation of shadowing. Unset, 3 dB for "fdto" and "free-space", and otherwise the channel's."""

    @property
    def tx_w(self) -> float:
        return convert_dbm_to_w(self.power_dbm)

    @property
    def noise_dbm_hz(self) -> float:
        return NOISE_DBM_HZ if self.noise_dbm is None else self.noise_dbm - 10 * math.log10(self.bandwidth_hz)

    @property
    def shadowing_std_db(self) -> float:
        """NaN where the channel's own standard deviations apply."""
        if self.shadowing_db is not None:
            return self.shadowing_db
        return DEFAULT_V2V_SHADOWING_DB if self.channel in ("fdto", "free-space") else math.nan


class SiteLinkSettings(ChannelSettings):
    noise_dbm_hz: float = Field(NOISE_DBM_HZ, ge=-250, le=-50)
    """Noise density. The default is thermal noise plus a noise figure of 9 dB."""
    shadowing: bool = False
    """Whether to draw each link's line of sight and shadowing whenever routes are planned, or to use the mean."""


class RsuLinkSettings(SiteLinkSettings):
    kind = "rsu"

    channel: str = "free-space"
    """The path loss model: "free-space", "fdto", "tr37885-" with "highway", "urban" or "nlos", or your function."""


class UavLinkSettings(SiteLinkSettings):
    kind = "uav"

    channel: str = "free-space"
    """The path loss model: "free-space", "al-hourani-" with "suburban", "urban", "dense-urban" or "highrise", or your
    function."""


class HapLinkSettings(SiteLinkSettings):
    kind = "hap"

    channel: str = "free-space"
    """The path loss model: "free-space", "tr38811-" with "rural", "urban" or "dense-urban", or your function."""


class BackhaulSettings(Settings):
    rate_bps: Positive = 1e9
    """The rate of each RSU's own wire, in each direction."""
    delay_s: float = Field(0.01, ge=0, le=3600)
    """The delay of every transfer to or from the cloud."""


class LinkSettings(CodecSettings):
    """The network."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    step_s: float = Field(0.1, ge=1e-4, le=3600)
    """The longest time between two updates of an active transfer's rate."""
    rate_model: Literal["shannon", "mcs"] = "shannon"
    """Shannon's capacity, or the 256-QAM table of modulation and coding schemes of 3GPP TS 38.214."""
    max_bits_per_hz: float = Field(7.4063, gt=0, allow_inf_nan=True)
    """The ceiling on spectral efficiency, or inf for none. The default is the top of that table."""
    allocation: str = "equal"
    """How a band's active transfers share it: "equal", "min-max", "shortest-first" or "module:attribute"."""
    interference: bool = False
    """Whether active transmitters in other cells of the same tier and channel add to the noise."""
    reuse: int = Field(1, ge=1, le=64)
    """The number of channels that each tier's cells are assigned to, under `interference`."""
    downlink: Literal["hops", "root"] = "hops"
    """Whether a model moves down hop by hop, or in one broadcast from the root to the vehicles."""
    handover: bool = True
    """Whether a sender whose link ends attaches to another parent."""
    handover_s: float = Field(0.05, ge=0, le=3600)
    """The interruption that a handover causes."""
    scan_s: float = Field(1.0, ge=1e-3, le=3600)
    """How often a vehicle with no parent looks for one, under asynchronous triggers."""
    v2v: V2VSettings = V2VSettings()
    """Between vehicles."""
    rsu: RsuLinkSettings = RsuLinkSettings()
    """Between an RSU and its children."""
    uav: UavLinkSettings = UavLinkSettings()
    """Between a UAV and its children, or the cloud's gateway."""
    hap: HapLinkSettings = HapLinkSettings()
    """Between the HAP and its children."""
    backhaul: BackhaulSettings = BackhaulSettings()
    """The wires to the cloud."""
