"""Time and memory of `fedmeta plan` at the ends of its range: `python -m benchmarks.planning`."""

import resource
import subprocess
import sys
import time
from itertools import product

MOST_SECONDS, MOST_MEGABYTES = 15, 1000


def seconds_to_plan(epsilon: float, compositions: int) -> float:
    """All three mechanisms are on, and two of them are sampled, which is what makes calibration slow."""
    settings = {
        "privacy.protect": '["task_global", "local", "global"]',
        **{f"privacy.{name}.epsilon": epsilon for name in ("task_global", "local", "global")},
        "client.batch_size": 16,
        "client.steps": compositions,
        "server.rounds": compositions,
    }
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fedmeta", "plan", *flags], check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    times = []
    for epsilon, compositions in product((0.01, 8, 1000), (1, 100_000)):
        times.append(seconds_to_plan(epsilon, compositions))
        print(f"epsilon {epsilon}, {compositions:,} compositions: {times[-1]:.1f} s", flush=True)
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000  # Linux counts kilobytes.
    print(f"peak memory: {megabytes:.0f} MB")
    sys.exit(0 if max(times) < MOST_SECONDS and megabytes < MOST_MEGABYTES else 1)
