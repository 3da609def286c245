"""The standard work on two Dask workers, beside this machine's own two threads."""

from benchmarks import workloads
from benchmarks.bench import ONE_BLAS_THREAD, Bench, playmill, warm
from benchmarks.building import compile_kernels
from benchmarks.loopback_cluster import LoopbackCluster
from benchmarks.measure import measure

_ROUNDS = 5


def run(bench: Bench) -> None:
    """Each round has new workers, so that importing playmill counts. Starting them does not."""
    captures, local, remote = workloads.driving(bench.folder / "standard"), [], []
    compile_kernels(bench)
    for _ in range(_ROUNDS):
        warm(captures)
        local.append(measure(playmill("run", captures, bench.fresh("out"), workers=2)))
        with LoopbackCluster(bench.fresh("dask")) as cluster:
            cluster.add_workers("a", "b", env=ONE_BLAS_THREAD)  # As a nanny would.
            command = playmill("run", captures, bench.fresh("out"), **{"cluster.address": cluster.address})
            warm(captures)
            remote.append(measure(command))
    bench.fresh("out")
    on_threads = bench.tell("two threads", [each.seconds for each in local], "s")
    on_dask = bench.tell("two Dask workers", [each.seconds for each in remote], "s")
    bench.target("Dask / threads", on_dask / on_threads, most=1.25)
