from hypothesis import given, settings
from hypothesis import strategies as st

from motorcade.hierarchy.protocol.operations import ReleaseOperation, ReportOperation, TrainOperation, TransferOperation
from motorcade.server.testbed.placement import Placement
from motorcade.server.testbed.stages import MAX_STAGE_TRANSFERS, build_stages

HOSTS = ["vehicle0", "vehicle1", "vehicle2"]
PLACEMENT = Placement.assign_hosts(HOSTS, 6, [])
LABEL = (1, "service", "1", "down", "source", "target")
NODES = st.integers(0, 5)


def test_a_broadcast_runs_at_once_and_so_does_the_training_after_it():
    downloads = [TransferOperation(handle=0, source=0, target=node, label=LABEL) for node in range(6)]
    trainings = [TrainOperation("service", node, 0, 1 + node, 1, "1", {}) for node in range(6)]
    first, second = build_stages([*downloads, *trainings], PLACEMENT, HOSTS)
    assert list(first.transfers.values()) == downloads and not first.batches
    assert {host: list(batch) for host, batch in second.batches.items()} == {"vehicle0": [6, 9], "vehicle1": [7, 10], "vehicle2": [8, 11]}  # fmt: skip


def test_heads_and_members_train_in_one_stage():
    downloads = [TransferOperation(handle=0, source=node, target=node + 1, label=LABEL) for node in range(2)]
    trainings = [TrainOperation("service", node, 0, 1 + node, 1, "1", {}) for node in range(3)]
    *earlier, last = build_stages([*downloads, *trainings], PLACEMENT, HOSTS)
    assert list(last.batches) == HOSTS and len(earlier) == 2


def test_a_stage_has_a_bounded_number_of_transfers():
    stages = build_stages([TransferOperation(0, 0, 1)] * (MAX_STAGE_TRANSFERS + 1), PLACEMENT, HOSTS)
    assert [len(stage.transfers) for stage in stages] == [MAX_STAGE_TRANSFERS, 1]


@settings(max_examples=200)
@given(st.lists(st.tuples(st.sampled_from("tttrf"), NODES, NODES, st.integers(0, 3)), min_size=10, max_size=30))
def test_stages_give_the_results_of_the_operations_in_order(steps):
    """A result is whether the operation found its input. A stage's transfers all read before any of them writes."""
    operations = [
        TransferOperation(handle, node, target, label=LABEL) if kind == "t"
        else ReportOperation(node, handle, handle, (handle + 1) % 4) if kind == "r"
        else ReleaseOperation(handles=[handle])
        for kind, node, target, handle in steps
    ]  # fmt: skip

    def run_stages(stages):
        payloads, results = {("vehicle0", 0), ("vehicle1", 1), ("vehicle2", 2)}, {}
        for stage in stages:
            for host, batch in stage.batches.items():
                for index, operation in batch.items():
                    if isinstance(operation, ReleaseOperation):
                        payloads.discard((host, *operation.handles))
                    elif results.setdefault(index, (host, operation.model) in payloads):
                        payloads.add((host, operation.output))
            for index, operation in stage.transfers.items():
                results[index] = (PLACEMENT.get_host(operation.source), operation.handle) in payloads
            payloads |= {(PLACEMENT.get_host(op.target), op.handle) for i, op in stage.transfers.items() if results[i]}
        return payloads, results

    def isolate_operation(index):
        (stage,) = build_stages([operations[index]], PLACEMENT, HOSTS)
        stage.transfers = {index: stage.transfers[0]} if stage.transfers else {}
        stage.batches = {host: {index: batch[0]} for host, batch in stage.batches.items()}
        return stage

    assert run_stages(build_stages(operations, PLACEMENT, HOSTS)) == run_stages(
        map(isolate_operation, range(len(steps)))
    )
