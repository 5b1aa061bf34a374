"""The handshake with SuperNodes, on a grid in this process."""

import pytest
from flwr.app import Context, Message, RecordDict

from motorcade.client import app as client_app
from motorcade.hierarchy.protocol.flower_compat import initialize_task_identity
from motorcade.hierarchy.protocol.messages import PROTOCOL_VERSION
from motorcade.server import RunError
from motorcade.server.engines.supernodes import SuperNodes


class InlineGrid:
    """Node `node` has the partition id `-node`. One in `answers` sends that value in place of the app's."""

    def __init__(self, answers):
        initialize_task_identity()
        self.answers = answers
        self.messages = []

    def get_node_ids(self):
        return [1, 2, 3]

    def push_messages(self, messages):
        for message in messages:
            vars(message.metadata)["_message_id"] = str(len(self.messages))
            self.messages.append(message)
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids):
        for message in (self.messages[int(message_id)] for message_id in message_ids):
            if (node := message.metadata.dst_node_id) in self.answers:
                yield Message(client_app.encode_content(self.answers[node]), reply_to=message)
            else:
                yield client_app.app(message, Context(0, node, {"partition-id": -node}, RecordDict(), {}))


def test_nodes_are_ordered_by_partition_id():
    assert SuperNodes(InlineGrid({}), 3, 10).nodes == [3, 2, 1]


@pytest.mark.parametrize(("answer", "version"), [(0, 1), (None, 1), ({"protocol-version": 99}, 99)])
def test_a_node_of_another_protocol_version_is_refused(answer, version):
    with pytest.raises(RunError, match=f"SuperNode 2 .* version {version}, but the server has {PROTOCOL_VERSION}"):
        SuperNodes(InlineGrid({2: answer}), 3, 10)


def test_a_node_that_restarts_with_another_version_stays_unavailable():
    hosts = SuperNodes(grid := InlineGrid({}), 3, 10).assign_vehicles("{}", [10, 11, 12])
    hosts.unresponsive_nodes[2] = []
    grid.answers[2] = {"protocol-version": 99}
    assert [hosts.get_unavailable_nodes() for _ in range(3)] == [{11}] * 3
    grid.answers.clear()
    assert hosts.get_unavailable_nodes() == set()
