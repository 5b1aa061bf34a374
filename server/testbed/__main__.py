"""What each container of a compose file runs: `python -m motorcade.server.testbed ROLE`."""

import argparse
import os
import signal
import sys
import time
import traceback

from ...hierarchy.transport.connections import CA_CERTIFICATE_FILE
from ...sim.core.exceptions import InputError, RunError
from .placement import KEYS_DIRECTORY, SERVER_HOST
from .privileges import RUNS_DIRECTORY, assign_file_ownership, drop_privileges


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host", help='"setup", "server", or the name of another container')
    parser.add_argument("--runtime", choices=["hops", "superlink"], default="hops")
    parser.add_argument("--hosts", nargs="*", default=[], help="for the server: the names of the other containers")
    parser.add_argument("--scenario", default="testbed")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    if arguments.host == "setup":
        from .certificates import create_certificates

        create_certificates(sorted(KEYS_DIRECTORY.iterdir()))
        return assign_file_ownership(KEYS_DIRECTORY)
    if arguments.host == SERVER_HOST:
        drop_privileges()
    # An interrupted run keeps its checkpoint, and the other hosts have nothing to save.
    termination_status = 128 + signal.SIGTERM if arguments.host == SERVER_HOST else 0
    signal.signal(signal.SIGTERM, lambda *_: os._exit(termination_status))

    from .node import HostServer

    node = HostServer(arguments.host, KEYS_DIRECTORY)
    while not os.access(KEYS_DIRECTORY / CA_CERTIFICATE_FILE, os.R_OK):
        time.sleep(0.2)
    if arguments.host == SERVER_HOST:
        from .coordinator import run_coordinator

        return run_coordinator(
            node, arguments.hosts, arguments.scenario, arguments.set, arguments.runtime, os.environ, RUNS_DIRECTORY
        )
    node.listen()
    if arguments.runtime == "superlink":
        from .superlink import run_supernode

        run_supernode(node)
    node.stopped.wait()
    node.server.stop(grace=1).wait()


if __name__ == "__main__":
    status = 0
    try:
        main()
    except (InputError, RunError) as error:
        print(error, file=sys.stderr)
        status = 2 if isinstance(error, InputError) else 1
    except Exception:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    os._exit(status)  # an app that never returns would keep its thread, and therefore the process, alive
