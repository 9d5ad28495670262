"""Measure the latency from posting a task to its first step, and the throughput of 1, 2 and 4 workers.

    python -m benchmarks.swarm [--database-url postgresql://...] [--tasks N] [--model-seconds S]

Workers are real `toolcrib worker` processes with the default settings. The model is scripted: each task makes two
requests to it, writes a file between them, and reports. The first step is timed from the start of `post_task`,
including its auction, to the model's first request. Throughput is measured with a model that responds immediately,
which shows Toolcrib's overhead, and with one that has a realistic delay.
"""

import queue
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from benchmarks.common import TOOLCRIB, create_parser, enter_temporary_project, print_table
from benchmarks.scripted_model import ScriptedModelServer, build_scripted_task
from toolcrib import Crib

DBOS_POLL_MS = 1000
SLOTS_PER_WORKER = 4
WORKER_COUNTS = (1, 2, 4)
LATENCY_TASK_COUNT = 20
WARM_UP_TASK_COUNT = 2
POLL_SECONDS = 0.05
# Lets the workers reach their first model request after their tasks are marked as running.
SETTLE_SECONDS = 2


@contextmanager
def start_workers(crib: Crib, worker_count: int) -> Iterator[None]:
    processes = [subprocess.Popen([TOOLCRIB, "worker"], stderr=subprocess.DEVNULL) for _ in range(worker_count)]
    try:
        while len(crib.execute("list_personas")["result"]["workers"]) < worker_count:
            assert all(process.poll() is None for process in processes), "a worker exited"
            time.sleep(0.1)
        yield
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()


def post_task(crib: Crib, number: int, **arguments: str) -> None:
    write_call = ("write_file", {"path": "note.txt", "content": "Thanks"})
    text = build_scripted_task(f"Draft a thank-you letter to customer {number}", write_call)
    crib.execute("post_task", {"text": text, **arguments})


def list_tasks(crib: Crib, state: str, **arguments: int) -> list[dict]:
    return crib.execute("list_tasks", {"state": state, **arguments})["result"]["items"]


def wait_until_tasks_finish(crib: Crib) -> None:
    while any(list_tasks(crib, state, limit=1) for state in ("assigned", "running")):
        time.sleep(POLL_SECONDS)
    assert not list_tasks(crib, "failed")


def measure_first_step_latencies(crib: Crib, model: ScriptedModelServer) -> list[float]:
    """Return each task's latency in milliseconds, excluding the warm-up tasks."""
    request_times: queue.Queue[float] = queue.Queue()

    def record_first_request(request: dict) -> None:
        if request["turn"] == 0:
            request_times.put(request["time"])

    model.on_request = record_first_request
    latencies = []
    with start_workers(crib, 1):
        for number in range(WARM_UP_TASK_COUNT + LATENCY_TASK_COUNT):
            start_time = time.perf_counter()
            post_task(crib, number)
            latencies.append(1000 * (request_times.get(timeout=120) - start_time))
            wait_until_tasks_finish(crib)
    return latencies[WARM_UP_TASK_COUNT:]


def measure_throughput(
    crib: Crib, model: ScriptedModelServer, worker_count: int, task_count: int, model_seconds: float
) -> float:
    """Return tasks per second. The model blocks each slot's first request until all tasks are posted."""
    all_posted = threading.Event()

    def wait_until_all_posted(request: dict) -> None:
        all_posted.wait()

    with start_workers(crib, worker_count):
        model.on_request = wait_until_all_posted
        for number in range(task_count):
            post_task(crib, number, assign_to="quill")
        while len(list_tasks(crib, "running")) < worker_count * SLOTS_PER_WORKER:
            time.sleep(POLL_SECONDS)
        time.sleep(SETTLE_SECONDS)
        model.on_request = lambda request: time.sleep(model_seconds)
        start_time = time.perf_counter()
        all_posted.set()
        wait_until_tasks_finish(crib)
        return task_count / (time.perf_counter() - start_time)


def measure_throughput_rows(
    crib: Crib, model: ScriptedModelServer, task_count: int, model_seconds: float
) -> Iterator[list]:
    for worker_count in WORKER_COUNTS:
        rates = [measure_throughput(crib, model, worker_count, task_count, seconds) for seconds in (0, model_seconds)]
        yield [worker_count, *(f"{rate:.1f}" for rate in rates)]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--database-url", default="", help="default: SQLite")
    parser.add_argument("--tasks", type=int, default=96, help="tasks per throughput measurement; at least 16")
    parser.add_argument("--model-seconds", type=float, default=0.5)
    options = parser.parse_args()
    with ScriptedModelServer() as model:
        concurrency = max(WORKER_COUNTS) * SLOTS_PER_WORKER
        settings = f'{model.settings}concurrency = {concurrency}\ndatabase_url = "{options.database_url}"\n'
        with enter_temporary_project(settings), Crib() as crib:
            latencies = measure_first_step_latencies(crib, model)
            database_name = "PostgreSQL" if options.database_url else "SQLite"
            cells = [f"{value:.0f} ms" for value in (median(latencies), max(latencies), DBOS_POLL_MS)]
            header = ["Post to first step", "Median", f"Slowest of {LATENCY_TASK_COUNT}", "DBOS's default poll"]
            print_table(header, [[database_name, *cells]])
            header = ["Workers", "Tasks/s, instant model", f"Tasks/s, {options.model_seconds:g} s per reply"]
            print_table(header, measure_throughput_rows(crib, model, options.tasks, options.model_seconds))


if __name__ == "__main__":
    main()
