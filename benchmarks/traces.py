"""Reading SUMO's XML: Motorcade against sumolib's two fast parsers, and memory against the arrays.

    uv run --no-project --with sumolib benchmarks/traces.py [--samples 5000000]

Each reader runs in a process of its own, on one thread, and is timed in CPU seconds after a small warm-up
file; the better of two runs counts. sumolib only iterates: it converts no number and keeps nothing, and
`parse_fast` gives no times.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import numpy as np

CONCURRENT_VEHICLES = 2000
TRIP_STEPS = 500


def write_trace(path, samples):
    """A city in the form that SUMO writes: 2,000 vehicles at a time, each for 500 steps."""
    rng = np.random.default_rng(0)
    steps = max(samples // CONCURRENT_VEHICLES, 1)
    slots = np.arange(CONCURRENT_VEHICLES)
    start = rng.uniform(3000, 7000, (CONCURRENT_VEHICLES, 2))
    velocity = rng.uniform(-6, 6, (CONCURRENT_VEHICLES, 2))
    with path.open("w") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n\n<fcd-export>\n')
        for step in range(steps):
            trip, age = np.divmod(step + slots, TRIP_STEPS)
            rows = zip(
                (trip * CONCURRENT_VEHICLES + slots).tolist(),
                *(start + velocity * age[:, None]).T.tolist(),
                strict=True,
            )
            file.write(f'    <timestep time="{step}.00">\n')
            file.writelines(
                f'        <vehicle id="veh{i}" x="{x:.2f}" y="{y:.2f}" angle="294.83" type="passenger" '
                'speed="8.21" pos="959.47" lane="290296351_0" slope="0.00"/>\n'
                for i, x, y in rows
            )
            file.write("    </timestep>\n")
        file.write("</fcd-export>\n")
    return steps * CONCURRENT_VEHICLES


def motorcade(path):
    from motorcade.sim.mobility.traces import TraceSettings, read_trace

    trace = read_trace(TraceSettings(trace=path))
    return len(trace.time_s), trace.time_s.nbytes + trace.xy.nbytes


def parse_fast(path):
    from sumolib.xml import parse_fast

    return deque(enumerate(parse_fast(path, "vehicle", ["id", "x", "y"]), 1), 1)[0][0], 0


def parse_fast_nested(path):
    from sumolib.xml import parse_fast_nested

    rows = parse_fast_nested(path, "timestep", ["time"], "vehicle", ["id", "x", "y"])
    return deque(enumerate(rows, 1), 1)[0][0], 0


def get_peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_reader(reader, small, large):
    reader(small)
    before = get_peak_bytes()
    start = time.process_time()
    samples, array_bytes = reader(large)
    return time.process_time() - start, samples, array_bytes, get_peak_bytes() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=5_000_000)
    requested_samples = parser.parse_args().samples
    with tempfile.TemporaryDirectory() as directory:
        small = Path(directory, "small.xml")
        large = Path(directory, "large.xml")
        write_trace(small, 1)
        written = write_trace(large, requested_samples)
        print(f"{written:,} samples, {large.stat().st_size / 1e6:,.0f} MB of XML")
        results = {}
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            pool.apply(motorcade, (str(small),))  # compiling would raise the peak that memory is measured from
            for reader in (motorcade, parse_fast, parse_fast_nested):
                runs = [pool.apply(measure_reader, (reader, str(small), str(large))) for _ in range(2)]
                seconds, samples, *_ = results[reader] = min(runs)
                assert samples == written
                print(f"{reader.__name__:<18} {seconds:6.2f} s")
    seconds, _, array_bytes, added_bytes = results.pop(motorcade)
    speed = min(result[0] for result in results.values()) / seconds
    memory = added_bytes / array_bytes
    print(f"speed: {speed:.1f}x sumolib's fastest (target: at least 2x)")
    print(f"memory: {added_bytes / 1e6:.0f} MB at the peak, {memory:.1f}x its arrays (target: at most 3x)")
    return speed >= 2 and memory <= 3


if __name__ == "__main__":
    sys.exit(not main())
