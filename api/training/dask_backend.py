"""Island epochs and fitness calls as tasks on Dask distributed.

The bound problem is sent to each worker once, in a plugin, which Dask also gives to workers that join later.
A task holds all other state that it needs, so Dask can repeat it on another worker.
"""

import asyncio
import json
import pickle
import queue
import re
import shutil
import sys
import sysconfig
import threading
import uuid
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from time import monotonic
from typing import Any, Self

import cloudpickle
import numpy as np
from attrs import asdict, evolve

from gramgp.compiler.scalar.module_loader import get_module_loader
from gramgp.dsl.analysis.reachability import get_python_references
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.objectives import MappingKeys, collect_mapping_keys
from gramgp.runtime.execution.island_executor import IslandWorker
from gramgp.runtime.execution.islands import EpochRequest, EpochResult
from gramgp.runtime.execution.run import Run, RunSpec
from gramgp.runtime.execution.run_factory import create_island_run
from gramgp.runtime.fitness.custom.evaluator import CustomEvaluator
from gramgp.runtime.fitness.custom.objective_runner import FitnessBatch, FitnessResult, ObjectiveRunner
from gramgp.support.errors import GramgpError
from gramgp.support.optional_dependencies import import_optional
from gramgp.support.version import __version__
from gramgp.training.bound_problem import BoundProblem

distributed = import_optional("distributed", "cluster")
WORKER_REFRESH_SECONDS = 1.0  # how long the list of live workers is cached


class DaskCluster(ExitStack):
    """A context in which the workers of a Dask cluster hold `bound`, under the name `plugin_name`.

    `client` is a Dask client, a scheduler's address, or the path of a scheduler file. `warn` is called when
    the cluster has no workers. Entering raises GramgpError if the scheduler cannot be reached.
    """

    def __init__(self, client: Any, bound: BoundProblem, warn: Callable[[str], object]) -> None:
        super().__init__()
        self._client, self._plugin, self._warn = client, _ProblemWorkerPlugin(bound), warn
        self.plugin_name = f"gramgp-{uuid.uuid4().hex}"
        self._workers: dict[str, int] | None = None
        self._next_refresh = 0.0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if isinstance(self._client, str):
                address = _resolve_scheduler_address(self._client)
                try:
                    client = distributed.Client(address, timeout=10, set_as_default=False)
                except (OSError, ValueError) as error:
                    raise GramgpError(f"cannot reach a Dask scheduler at {address}: {error}") from None
                self._client = stack.enter_context(client)
            stack.callback(self._unregister_plugins)
            self._client.run_on_scheduler(_add_cleanup_plugin, self.plugin_name, self._client.id)
            self._client.register_plugin(self._plugin, name=self.plugin_name)
            self.push(stack.pop_all())
        return self

    @property
    def client(self) -> Any:
        """The connected Dask client, on which another problem can be placed."""
        return self._client

    def _unregister_plugins(self) -> None:
        for unregister in (self._client.unregister_worker_plugin, self._client.unregister_scheduler_plugin):
            with suppress(Exception):  # losing the cluster at this point must not discard the results
                unregister(self.plugin_name)

    def get_workers(self) -> dict[str, int]:
        """Return the thread count of each live worker by address. Warns when the last one has gone."""
        if self._workers is None or monotonic() >= self._next_refresh:
            try:
                workers: dict[str, int] = self._client.nthreads()
            except (OSError, RuntimeError) as error:
                raise _build_connection_error(error) from None
            if not workers and self._workers != {}:
                self._warn("the Dask cluster has no workers; waiting for one to join")
            self._workers, self._next_refresh = workers, monotonic() + WORKER_REFRESH_SECONDS
        return self._workers

    def count_threads(self) -> int:
        """Return the total number of threads of the live workers, or 0 if there are none."""
        return sum(self.get_workers().values())

    def submit(self, function: Any, payload: object, worker: str | None = None) -> Any:
        """Return the future of `function(plugin_name, pickled payload)`, preferably run on `worker`."""
        hints = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return self._client.submit(function, self.plugin_name, pickle.dumps(payload), pure=False, **hints)


class DaskIslandExecutor:
    """An `IslandExecutor` that prefers, for each epoch, the worker that has cached the island."""

    target_seconds = 2.0

    def __init__(self, cluster: DaskCluster, spec: RunSpec) -> None:
        self._cluster, self._mapping_keys = cluster, collect_mapping_keys(spec.objectives)
        self._addresses: dict[int, str] = {}  # of the worker that ran each island's last epoch
        self._pending: dict[Any, EpochRequest] = {}  # by future
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def count_threads(self) -> int:
        return self._cluster.count_threads()

    def submit(self, request: EpochRequest) -> None:
        payload = self._mapping_keys, request
        future = self._cluster.submit(_run_epoch, payload, self._addresses.get(request.island))
        self._pending[future] = request
        future.add_done_callback(self._finished.put)

    def poll(self, timeout: float) -> EpochResult | None:
        """Return the result of a finished epoch, or None if there is none within `timeout` seconds."""
        try:
            future = self._finished.get(timeout=timeout)
        except queue.Empty:
            if timeout:
                self._resubmit_orphans()
            return None
        if self._pending.pop(future, None) is None:  # it was cancelled and resubmitted
            return None
        address, result = _get_result(future)
        assert isinstance(result, EpochResult)
        self._addresses[result.island] = address
        return result

    def _resubmit_orphans(self) -> None:
        """Resubmit the epochs that are pinned to dead workers, which Dask never gives to a new worker."""
        workers = self._cluster.get_workers()
        for future, request in list(self._pending.items()):
            if (address := self._addresses.get(request.island)) and address not in workers:
                del self._pending[future], self._addresses[request.island]
                future.cancel()
                self.submit(request)

    def shutdown(self) -> list[EpochResult]:
        """Abandon the pending epochs, and return no results."""
        with suppress(Exception):  # the cluster may be gone
            for future in self._pending:
                future.release()
        self._pending.clear()
        return []


class DaskFitnessPool:
    """Evaluates the custom objectives of the run `spec` on the cluster, in place of the local `runner`."""

    def __init__(self, cluster: DaskCluster, spec: RunSpec, runner: ObjectiveRunner) -> None:
        self._cluster, self._grammar = cluster, runner.spec.grammar
        self._run_arguments = (
            uuid.uuid4().hex,
            collect_mapping_keys(spec.objectives),
            spec.seed,
            spec.settings,
        )

    def evaluate_batch(self, batch: FitnessBatch) -> Generator[tuple[int, FitnessResult] | None]:
        """Yield each program's position in `batch` with its result, and None after each 0.1 s of waiting."""
        if not (count := len(batch.indices)):
            return
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        offsets, chunk_count = {}, min(count, 3 * max(self._cluster.count_threads(), 1))
        for positions in np.array_split(np.arange(count), chunk_count):
            payload = (*self._run_arguments, self._grammar.list_learnt(), batch.take(positions.tolist()))
            future = self._cluster.submit(_evaluate_chunk, payload)
            offsets[future] = int(positions[0])
            future.add_done_callback(finished.put)
        while offsets:
            try:
                future = finished.get(timeout=0.1)
            except queue.Empty:
                self._cluster.get_workers()  # warns if there is none
                yield None
            else:
                offset = offsets.pop(future)
                yield from ((offset + position, result) for position, result in _get_result(future))

    def close(self) -> None:
        """Do nothing, as the workers' processes end when the plugin is unregistered."""


class _ProblemWorkerPlugin(distributed.WorkerPlugin):  # type: ignore[name-defined,misc]
    """Carries a bound problem and the user's Python modules to each worker.

    The first task unpickles them, because `setup` runs in the worker's event loop and must not block it.
    """

    def __init__(self, bound: BoundProblem) -> None:
        loader = get_module_loader(bound.problem.module_directory)
        references = get_python_references(evolve(bound.problem, objectives=bound.objectives))
        functions = {reference: loader.load_object(reference) for reference in references}
        main_globals = {
            reference.removeprefix("__main__."): function
            for reference, function in functions.items()
            if reference.startswith("__main__.")
        }
        self._version, self._sources = __version__, loader.read_sources()
        with ExitStack() as stack:
            module = sys.modules.get(getattr(bound.fitness, "__module__", ""))
            if module and _is_user_module(module):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                self._payload = cloudpickle.dumps((bound, main_globals))
            except Exception as error:
                raise GramgpError(f"the fitness cannot be sent to the cluster: {error}") from error

    def setup(self, worker: Any) -> None:
        self._lock = threading.Lock()
        self._scratch_directory = Path(mkdtemp(dir=worker.local_directory)).resolve()
        self._cache_capacity = 4 * worker.state.nthreads
        self._loaded: dict[object, tuple[BoundProblem, IslandWorker]] = {}  # by the items of `mapping_keys`

    def teardown(self, worker: Any) -> None:
        for _, island_worker in self._loaded.values():
            island_worker.close()
        shutil.rmtree(self._scratch_directory, ignore_errors=True)

    def load(self, mapping_keys: MappingKeys) -> tuple[BoundProblem, IslandWorker]:
        """Return the bound problem with `mapping_keys`, and the island worker that caches its runs here."""
        with self._lock:
            if (items := tuple(mapping_keys.items())) not in self._loaded:
                bound = evolve(self._unpickle_problem(), mapping_keys=mapping_keys)
                island_worker = IslandWorker(partial(_create_worker_run, bound), self._cache_capacity)
                self._loaded[items] = bound, island_worker
            return self._loaded[items]

    def _unpickle_problem(self) -> BoundProblem:
        """Return the bound problem. If this worker lacks any of its modules, it uses temporary copies."""
        if self._version != __version__:
            raise GramgpError(f"a worker has gramgp {__version__}, and the run has {self._version}")
        bound, main_globals = pickle.loads(self._payload)
        assert isinstance(bound, BoundProblem)
        vars(sys.modules["__main__"]).update(main_globals)
        if (directory := bound.problem.module_directory) is None:
            return bound
        sources = {directory / name: source for name, source in self._sources.items()}
        if directory.is_dir() and all(
            path.is_file() and path.read_bytes() == sources[path] for path in sources
        ):
            return bound
        for name, source in self._sources.items():
            (path := self._scratch_directory / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source)
        return evolve(bound, problem=evolve(bound.problem, module_directory=self._scratch_directory))


class _CleanupPlugin(distributed.SchedulerPlugin):  # type: ignore[name-defined,misc]
    """Unregisters the worker plugin `name`, which holds the tables, when its client disconnects."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name, self._client_id = name, client_id

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client_id:
            self._task = asyncio.create_task(self._unregister(scheduler))

    async def _unregister(self, scheduler: Any) -> None:
        try:
            if self.name in scheduler.worker_plugins:
                await scheduler.unregister_worker_plugin(None, self.name)
        finally:
            scheduler.remove_plugin(self.name)


def _add_cleanup_plugin(name: str, client_id: str, dask_scheduler: Any) -> None:
    dask_scheduler.add_plugin(_CleanupPlugin(name, client_id), name=name)


def _create_worker_run(bound: BoundProblem, seed: int, settings: Settings, island: int) -> Run:
    """Return an island's run whose user code is in a subprocess, so that a crash spares the Dask worker."""
    spec, _ = bound.create_spec(seed, asdict(settings))
    return create_island_run(spec, settings, island, jobs=1, use_subprocess=True)


def _run_epoch(plugin_name: str, payload: bytes) -> tuple[str, EpochResult]:
    """Run the pickled `EpochRequest` on this worker, and return the worker's address and the result."""
    worker, (mapping_keys, request) = distributed.get_worker(), pickle.loads(payload)
    _, island_worker = worker.plugins[plugin_name].load(mapping_keys)
    return worker.address, island_worker.run_epoch(request)


def _evaluate_chunk(plugin_name: str, payload: bytes) -> list[tuple[int, FitnessResult]]:
    """Evaluate a batch from `DaskFitnessPool` on this worker, with a run that is cached for each thread."""
    pool_id, mapping_keys, seed, settings, learnt_productions, batch = pickle.loads(payload)
    bound, island_worker = distributed.get_worker().plugins[plugin_name].load(mapping_keys)
    cache_key = f"{pool_id} {threading.get_ident()}"
    run = island_worker.pop_run(cache_key) or _create_worker_run(bound, seed, settings, 0)
    try:
        grammar, evaluator = run.context.grammar, run.context.evaluator
        assert isinstance(evaluator, CustomEvaluator)
        for symbol, body in learnt_productions[len(grammar.bodies) - grammar.first_learnt :]:
            grammar.add_production(symbol, body)
        return list(filter(None, evaluator.pool.evaluate_batch(batch)))
    finally:
        island_worker.cache_run(cache_key, run)


def _is_user_module(module: Any) -> bool:
    """Return whether `module` is outside gramgp and the Python installation, so that a worker may lack it."""
    file = Path(getattr(module, "__file__", None) or sys.prefix)
    roots = (sys.prefix, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    return module.__name__.partition(".")[0] != "gramgp" and not any(map(file.is_relative_to, roots))


def _resolve_scheduler_address(scheduler: str) -> str:
    """Return `scheduler` if it is an address, or else the address in the scheduler file at that path.

    Raises GramgpError if the file is absent or invalid, whereas Dask would wait for it indefinitely.
    """
    if re.search(r"://|:\d+$", scheduler):
        return scheduler
    try:
        record = json.loads(Path(scheduler).expanduser().read_bytes())
    except OSError as error:
        raise GramgpError(
            f"cannot read the scheduler file {scheduler}: {error.strerror}; an address is written HOST:PORT"
        ) from None
    except ValueError:
        record = None
    match record:
        case {"address": str(address)} if address:
            return address
    raise GramgpError(f"{scheduler} is not a scheduler file, which `dask scheduler --scheduler-file` writes")


def _get_result(future: Any) -> Any:
    """Return the value of a finished future. A failure of the cluster itself raises GramgpError."""
    try:
        return future.result()
    except (distributed.KilledWorker, distributed.CancelledError) as error:
        raise GramgpError(f"the cluster abandoned a task: {error}") from None
    except distributed.comm.CommClosedError as error:
        raise _build_connection_error(error) from None


def _build_connection_error(cause: Exception) -> GramgpError:
    return GramgpError(f"lost the connection to the Dask scheduler: {cause}")
