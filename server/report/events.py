"""One service's rows of `transfers.csv` and `updates.csv` as records, for the timeline and the map."""

from collections.abc import Iterator
from typing import NamedTuple

from ..storage.reader import StoredRun, parse_optional_float

NodeKey = tuple[str, str]
"""A node's tier and name. A cluster has the name of its head."""
MOBILE_TIERS = ("vehicle", "cluster")


class Hop(NamedTuple):
    """A transfer between one child and its parent. Its times are None in format 1."""

    round: int
    child: NodeKey
    parent: NodeKey
    is_upload: bool
    start_s: float | None
    end_s: float | None
    outcome: str
    step: str
    previous_parent: NodeKey | None
    """Set on the first transfer after a handover."""


class Update(NamedTuple):
    """A local update. A time is None if the update never got that far, and in format 1."""

    round: int
    vehicle: str
    download_s: float | None
    start_s: float | None
    trained_s: float | None
    delivered_s: float | None
    outcome: str


def read_hops(run: StoredRun, service: str) -> Iterator[Hop]:
    """Yield the transfers of `service`, without a broadcast's own row and uploads that had no parent."""
    links = run.scenario.get("links", {})
    columns = ("source_tier", "source", "target_tier", "target", "direction", "start_s", "end_s", "outcome", "step")
    last_hops: dict[NodeKey, Hop] = {}
    for server_round, row_service, row in run.read_service_rows("transfers", *columns):
        source, target = (row[0], row[1]), (row[2], row[3])
        if row_service != service or not target[0]:
            continue
        is_upload = row[4] == "up"
        hop = Hop(
            round=server_round,
            child=source if is_upload else target,
            parent=target if is_upload else source,
            is_upload=is_upload,
            start_s=parse_optional_float(row[5]),
            end_s=parse_optional_float(row[6]),
            outcome=row[7],
            step=row[8],
            previous_parent=None,
        )
        # The root's single broadcast does not come from a vehicle's parent.
        if hop.start_s != hop.end_s and (is_upload or links.get("downlink") != "root"):
            if (previous := last_hops.get(hop.child)) and _is_handover(previous, hop, links.get("handover_s", 0.0)):
                hop = hop._replace(previous_parent=previous.parent)
            last_hops[hop.child] = hop
        yield hop


def read_updates(run: StoredRun, service: str) -> Iterator[Update]:
    columns = ("vehicle", "download_s", "start_s", "trained_s", "delivered_s", "outcome")
    for server_round, row_service, row in run.read_service_rows("updates", *columns):
        if row_service == service:
            yield Update(
                round=server_round,
                vehicle=row[0],
                download_s=parse_optional_float(row[1]),
                start_s=parse_optional_float(row[2]),
                trained_s=parse_optional_float(row[3]),
                delivered_s=parse_optional_float(row[4]),
                outcome=row[5],
            )


def _is_handover(previous: Hop, hop: Hop, handover_s: float) -> bool:
    """Return whether `hop` continues the job of the same child's `previous` hop, under another parent."""
    if hop.parent == previous.parent or hop.child[0] not in MOBILE_TIERS:
        return False
    was_interrupted = previous.outcome != "delivered"
    if hop.is_upload:
        return hop.step == previous.step and previous.is_upload == was_interrupted
    # An interrupted download starts again at once. After a longer gap, it belongs to a new job.
    gap_s = (hop.start_s or 0.0) - (previous.end_s or 0.0)
    return was_interrupted and not previous.is_upload and gap_s <= 2 * handover_s
