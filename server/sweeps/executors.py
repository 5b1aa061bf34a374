"""Executors of a sweep's jobs: local worker processes, or a Ray cluster."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from ...sim.core.exceptions import InputError, RunError
from ..processes.environment import OFFLINE_ENVIRONMENT
from ..processes.worker_pool import WORKER_ENVIRONMENT, WorkerExitError, WorkerProcess, create_worker_pool
from .job import Job, WorkerEvent, run_job

JobExecutor = Callable[[list[Job]], Iterator[tuple[int, WorkerEvent]]]
"""Starts the jobs in order, several at a time, and yields each event with its job's index."""


@contextmanager
def create_local_executor(worker_count: int | None) -> Iterator[JobExecutor]:
    """Yield an executor with `worker_count` processes; None means one per core."""
    from joblib import cpu_count  # respects CPU affinity and cgroup quotas

    def execute_jobs(jobs: list[Job]) -> Iterator[tuple[int, WorkerEvent]]:
        pending = SimpleQueue[int]()
        events = SimpleQueue[tuple[int, WorkerEvent]]()

        def execute_job(process: WorkerProcess, index: int) -> None:
            def queue_event(event: bytes) -> None:
                events.put((index, json.loads(event)))

            try:
                queue_event(process.send_request(json.dumps(jobs[index]).encode(), queue_event))
            except Exception as error:
                prefix = "" if isinstance(error, WorkerExitError) else "its worker could not run: "
                events.put((index, {"error": f"{prefix}{error}"}))

        def execute_pending_jobs(process: WorkerProcess) -> None:
            with suppress(Empty):
                while not process.stopped:
                    execute_job(process, pending.get_nowait())

        for index in range(remaining_count := len(jobs)):
            pending.put(index)
        for process in processes:
            threads.submit(execute_pending_jobs, process)
        while remaining_count:
            with suppress(Empty):  # on Windows, Ctrl-C does not interrupt a wait without a timeout
                index, event = events.get(timeout=1)
                remaining_count -= "error" in event
                yield index, event

    with create_worker_pool(run_job.__module__, worker_count or cpu_count()) as (processes, threads):
        yield execute_jobs


@contextmanager
def create_ray_executor(address: str, worker_count: int | None) -> Iterator[JobExecutor]:
    """Yield an executor on the running Ray cluster at `address`; it never starts a cluster.

    At most `worker_count` jobs are submitted at a time; None means no limit.
    """
    if address in ("", "local"):
        raise InputError("--ray needs the address of a running cluster, such as auto or HOST:6379")
    os.environ.update(OFFLINE_ENVIRONMENT)
    try:
        import ray
    except ImportError:
        raise InputError('--ray needs Ray: pip install "motorcade[simulation]"') from None
    if owns_connection := not ray.is_initialized():
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"--ray {address}: {error}") from None
    # A run whose node fails resumes from its checkpoint on another.
    task = ray.remote(num_cpus=1, max_retries=1, runtime_env={"env_vars": WORKER_ENVIRONMENT})(run_job)
    running: dict[Any, int] = {}

    def execute_jobs(jobs: list[Job]) -> Iterator[tuple[int, WorkerEvent]]:
        pending = list(enumerate(jobs))[::-1]
        while pending or running:
            while pending and len(running) < (worker_count or len(jobs)):
                index, job = pending.pop()
                running[task.remote(job)] = index
            [finished_ref], _ = ray.wait(list(running))
            try:
                event = ray.get(finished_ref)
            except ray.exceptions.RayError as error:
                event = {"error": f"Ray: {str(error).strip().splitlines()[-1]}"}
            yield running.pop(finished_ref), event

    try:
        yield execute_jobs
    except ConnectionError as error:
        raise RunError(f"--ray {address}: {error}; run the sweep again to resume") from None
    finally:
        for object_ref in running:
            ray.cancel(object_ref, force=True)
        if owns_connection:
            ray.shutdown()
