"""Job churn and faults for a long time, with each replica's memory. Run it as `python -m benchmarks.soak`.

No replica is killed, since that would hide a leak. It needs Linux, for /proc.
"""

import argparse
import time

from tests.support.soak import soaking

ROWS = 6
MAX_GROWTH = 1.05  # after the second row, by when the caches are warm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"{'minutes':>8}{'jobs':>8}{'gangs bound':>13}{'evictions':>11}{'MiB':>8}{'MiB':>8}")
    with soaking(options.seed) as soak:
        started, totals = time.monotonic(), []
        for row in range(1, ROWS + 1):
            soak.run(started + options.minutes * 60 * row / ROWS - time.monotonic(), crashes=False)
            soak.check()
            counts = f"{soak.done['jobs']:8}{soak.logged('bound'):13}{soak.logged('evicted'):11}"
            memory = "".join(f"{mib:8.1f}" for mib in soak.resident_mib())
            print(f"{(time.monotonic() - started) / 60:8.1f}{counts}{memory}", flush=True)
            totals.append(sum(soak.resident_mib()))
    if totals[-1] > totals[1] * MAX_GROWTH:
        raise SystemExit("memory has grown")


if __name__ == "__main__":
    main()
