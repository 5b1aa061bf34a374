"""`--workers` under the local engine: the ClientApp in several processes on this machine."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from ...client.app import decode_value, encode_value, run_chunk
from ...hierarchy.protocol.flower_compat import initialize_task_identity
from ...sim.core.exceptions import RunError
from ..processes.worker_pool import EmitEvent, WorkerExitError, WorkerProcess, create_worker_pool, serve_requests
from .remote_hosts import RemoteHosts


@contextmanager
def start_worker_hosts(scenario_json: str, learners: list[int], count: int) -> Iterator[RemoteHosts]:
    with create_worker_pool(__name__, min(count, len(learners))) as workers:
        yield WorkerHosts(*workers).assign_vehicles(scenario_json, learners)


class WorkerHosts(RemoteHosts):
    def __init__(self, processes: list[WorkerProcess], threads: ThreadPoolExecutor) -> None:
        super().__init__(list(range(len(processes))))
        self.processes = processes
        self.threads = threads

    def _send_chunks(self, chunks: dict[int, Any]) -> dict[int, Any]:
        """The death of a worker stops the run, so that results do not depend on this machine."""
        futures = {
            node: self.threads.submit(self.processes[node].send_request, encode_value(chunk))
            for node, chunk in chunks.items()
        }
        try:
            return {node: decode_value(futures.pop(node).result()) for node in chunks}
        except WorkerExitError as error:
            raise RunError(f"a vehicle's app: {error}; --resume continues from the last checkpoint") from None


def _handle_request(request: bytes, emit_event: EmitEvent) -> bytes:
    scenario_json, requests, states = decode_value(request)
    return encode_value(run_chunk(scenario_json, requests, states, node_config={}))


if __name__ == "__main__":
    initialize_task_identity()
    serve_requests(_handle_request)
