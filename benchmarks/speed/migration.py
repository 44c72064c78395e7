"""The cost of a migration on a Dask cluster whose scheduler and workers are on this machine."""

import time

import psutil
from distributed import Client, LocalCluster

import gramgp
from benchmarks.harness import create_parser, print_table

GENERATIONS = 60


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--islands", type=int, default=8, help="islands, on two workers")
    arguments = parser.parse_args()
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    rows = []
    with LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster, Client(cluster) as client:

        def time_search(population: int, migration: int) -> tuple[float, float]:
            """Return the elapsed seconds, and the CPU seconds of this process, which runs the scheduler."""
            start_time, start_cpu_time = time.perf_counter(), sum(psutil.Process().cpu_times()[:2])
            settings = {"islands": arguments.islands, "population": population, "migration": migration}
            gramgp.evolve(
                "mux11", seed=arguments.seed, generations=GENERATIONS, stop_at=None, client=client, **settings
            )
            return time.perf_counter() - start_time, sum(psutil.Process().cpu_times()[:2]) - start_cpu_time

        time_search(100, 20)  # JIT warm-up
        for population in (100, 500, 5000):
            pairs = zip(time_search(population, 1), time_search(population, GENERATIONS), strict=True)
            wall, serial = (
                (frequent - single) / (GENERATIONS - 1) / arguments.islands for frequent, single in pairs
            )
            rows.append([population, f"{wall * 1e3:.1f}", f"{serial * 1e3:.1f}", f"{1 / serial:.0f}"])
    print_table(
        "One island's migration on mux11. The run and the scheduler serve the islands one after another",
        ["population", "milliseconds", "of the run and the scheduler", "islands served per second"],
        rows,
    )


if __name__ == "__main__":
    main()
