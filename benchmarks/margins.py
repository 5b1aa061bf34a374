"""The DDQN's latency relative to each baseline's in any scenario, with a 95% interval over seeds.

python benchmarks/margins.py [SCENARIO] [--set KEY=VALUE]... [--seeds 5]
"""

import argparse

from motorcade.server import Scenario
from motorcade.server.storage.export import print_table
from motorcade.server.studies.offloading import measure
from motorcade.server.studies.offloading_claims import compute_margins

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", nargs="?")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print_table(
        [
            compute_margins(
                measure({"margins": Scenario.load(arguments.scenario, arguments.set)}, arguments.seeds)["margins"]
            )
        ]
    )
