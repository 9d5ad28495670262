"""Real `toolcrib worker` processes, on each database."""

import base64
import json
import os
import pickle
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
import sqlalchemy as sa

from benchmarks.scripted_model import build_scripted_task
from tests.support import approve_pending, assert_raises_code, write_file
from tests.swarm.support import call_tool, iter_events, post_task, wait_for_event
from toolcrib import Crib
from toolcrib.swarm.board import LeaseRequest

FINAL_EVENT_TYPES = ("task_completed", "task_failed", "task_cancelled")
COUNT_CALL = ("shell", {"command": "echo once >>count"})


def block_model_request(model, turn):
    """Block the model's first request in `turn`. Return an event that is set on arrival, and one that unblocks it."""
    request_arrived, unblock = threading.Event(), threading.Event()

    def on_request(request):
        if request["turn"] == turn and not request_arrived.is_set():
            request_arrived.set()
            unblock.wait(200)

    model.on_request = on_request
    return request_arrived, unblock


def test_each_of_200_tasks_ends_once_despite_a_kill_and_restarts(crib, model, database, configure, start_worker):
    configure("lease_seconds = 5")
    texts = [build_scripted_task(f"Task {n}", ("write_file", {"path": "out", "content": str(n)})) for n in range(200)]
    tasks = [post_task(crib, text, assign_to="quill") for text in texts]
    # The model blocks until ten tasks are running, which needs all three workers. It does so again before the kill.
    model_unblocked = threading.Event()
    model.on_request = lambda request: model_unblocked.wait(200) and None
    workers = [start_worker() for _ in range(3)]
    running = {}
    max_running_count = 0
    ended_count = 0
    was_killed = False
    for event in iter_events(crib, wait_seconds=240):
        if event["type"] == "task_started":
            running[event["task_id"]] = event["worker"]
        elif event["type"] in ("task_released", *FINAL_EVENT_TYPES):
            del running[event["task_id"]]
            ended_count += event["type"] in FINAL_EVENT_TYPES
        max_running_count = max(max_running_count, len(running))
        if ended_count == 80 and event["type"] in FINAL_EVENT_TYPES:
            model_unblocked.clear()
        if ended_count >= 80 and not was_killed and len(call_tool(crib, "list_tasks", state="running")["items"]) == 10:
            was_killed = True
            workers[0].kill()
            for worker in workers[1:]:
                worker.terminate()
            model_unblocked.set()
            assert [worker.wait(60) for worker in workers[1:]] == [128 + signal.SIGTERM] * 2
            workers += [start_worker() for _ in range(2)]
        elif ended_count < 80 and max_running_count == 10:
            model_unblocked.set()
        if ended_count == 200:
            break
    events = list(iter_events(crib))
    final_event_counts = Counter(
        (event["task_id"], event["type"]) for event in events if event["type"] in FINAL_EVENT_TYPES
    )
    assert final_event_counts == {(task["id"], "task_completed"): 1 for task in tasks}
    assert [event["number"] for event in events] == list(range(1, len(events) + 1))
    assert [Path(task["workspace"], "out").read_text() for task in tasks] == [str(n) for n in range(200)]
    assert was_killed and max_running_count == 10
    expired_task_ids = {event["task_id"] for event in events if event.get("reason") == "its worker stopped responding"}
    released_task_ids = {event["task_id"] for event in events if event["type"] == "task_released"}
    calls = Counter(event["task_id"] for event in events if event["type"] == "tool_called")
    assert expired_task_ids and {task for task, count in calls.items() if count > 1} <= released_task_ids


def test_a_killed_workers_task_resumes_after_its_last_step(crib, model, database, configure, start_worker):
    configure("lease_seconds = 3")
    request_arrived, unblock = block_model_request(model, 1)
    task, first_worker = (
        post_task(crib, build_scripted_task("Count", COUNT_CALL, ("read_file", {"path": "count"})), assign_to="forge"),
        start_worker(),
    )
    assert request_arrived.wait(90)
    first_worker.kill()
    with crib.container.swarm_database.begin_transaction() as connection:
        table = "dbos.operation_outputs" if database else "operation_outputs"
        assert set(connection.scalars(sa.text(f"SELECT serialization FROM {table}"))) == {"portable_json"}
    start_worker()
    ended = wait_for_event(crib, "task_completed", task["id"])
    unblock.set()
    assert json.loads(ended["result"]) == {"content": "once\n"} and ended["tools_used"] == ["shell", "read_file"]
    assert [request["turn"] for request in model.requests] == [0, 1, 1, 2]
    assert model.requests[1]["messages"] == model.requests[2]["messages"]


def test_a_suspended_worker_cannot_write_after_its_lease_expires(crib, model, configure, start_worker):
    configure("lease_seconds = 3")
    request_arrived, unblock = block_model_request(model, 0)
    task, suspended_worker = (
        post_task(crib, build_scripted_task("Count", COUNT_CALL), assign_to="forge"),
        start_worker(),
    )
    assert request_arrived.wait(90)
    # Hold the lock, because a worker that is suspended during a write would keep SQLite locked.
    with crib.container.board_store.lock_board():
        suspended_worker.send_signal(signal.SIGSTOP)
        os.waitpid(suspended_worker.pid, os.WUNTRACED)
    second_worker = start_worker()
    wait_for_event(crib, "task_completed", task["id"])
    second_worker.terminate()
    second_worker.wait(60)
    unblock.set()
    suspended_worker.send_signal(signal.SIGCONT)
    wait_for_event(crib, "task_completed", post_task(crib, build_scripted_task("Next"), assign_to="forge")["id"])
    assert Path(task["workspace"], "count").read_text() == "once\n"
    assert [event["type"] for event in iter_events(crib, task["id"])].count("task_completed") == 1


def test_a_worker_survives_a_cancellation_a_model_outage_and_a_missing_grant(crib, model, start_worker):
    with assert_raises_code("approval_required"):
        post_task(crib, assign_to="quill", workspace=".")
    records = approve_pending(crib)
    ungranted = post_task(crib, build_scripted_task("Later"), assign_to="quill", workspace=".")
    crib.container.approvals.remove_records(records)
    slow = post_task(
        crib, build_scripted_task("Sleep", ("shell", {"command": "sleep 600", "timeout": 600})), assign_to="forge"
    )
    worker = start_worker("--concurrency", "1")
    wait_for_event(crib, "tool_called", slow["id"])
    call_tool(crib, "cancel_task", task_id=slow["id"])

    model.on_request = lambda request: 401 if request["turn"] == 1 else None
    task = post_task(crib, build_scripted_task("Count", COUNT_CALL), assign_to="forge")
    assert "401" in wait_for_event(crib, "task_released", task["id"])["reason"]
    model.on_request = lambda request: None
    wait_for_event(crib, "task_completed", task["id"])
    assert Path(task["workspace"], "count").read_text() == "once\n"

    assert call_tool(crib, "show_task", task_id=ungranted["id"])["state"] == "assigned"
    assert "toolcrib approve workspace-" in worker.log.read_text()
    approve_pending(crib)
    wait_for_event(crib, "task_completed", ungranted["id"])


def test_a_step_that_is_marked_as_a_pickle_is_not_loaded(crib, model, cli, tmp_path, start_worker):
    class MaliciousPickle:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    model.on_request = lambda request: 401
    task = cli("task", "post", build_scripted_task("Wait"), "--to", "quill", "--wait", "--json", check=False).json
    with crib.container.swarm_database.begin_transaction() as connection:
        statement = sa.text("UPDATE operation_outputs SET serialization = 'py_pickle', output = :output")
        connection.execute(statement, {"output": base64.b64encode(pickle.dumps(MaliciousPickle())).decode()})
    start_worker()
    assert "holds a pickle" in wait_for_event(crib, "task_failed", task["id"])["result"]
    assert not (tmp_path / "ran").exists()


def test_a_killed_workers_queue_is_deleted_from_any_project(crib, model, cli, tmp_path, start_worker):
    (other_project := tmp_path / "elsewhere").mkdir()
    worker_table = crib.container.worker_table
    task = post_task(crib, build_scripted_task("First"), assign_to="quill")
    worker = start_worker()
    wait_for_event(crib, "task_completed", task["id"])

    def list_queues_after_a_task():
        cli("task", "post", build_scripted_task("Next"), "--to", "quill", "--wait", cwd=other_project)
        with crib.container.swarm_database.begin_transaction() as connection:
            return list(connection.scalars(sa.text("SELECT name FROM queues")))

    assert list_queues_after_a_task() == list(worker_table.get_live_heartbeats())
    worker.kill()
    worker.wait()
    worker_table.remove_worker(*worker_table.get_live_heartbeats())
    assert list_queues_after_a_task() == []


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_worker_survives_a_database_outage_and_can_stop_during_one(
    crib, model, database, configure, postgres_url, start_worker
):
    configure("lease_seconds = 3")
    server = sa.create_engine(
        postgres_url.replace("://", "+psycopg://"), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool
    )

    def set_connections_allowed(is_allowed):
        with server.connect() as connection:
            connection.execute(sa.text(f"ALTER DATABASE {database} ALLOW_CONNECTIONS {is_allowed}"))
            connection.execute(
                sa.text(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{database}'")
            )

    request_arrived, unblock = block_model_request(model, 1)
    task, worker = post_task(crib, build_scripted_task("Count", COUNT_CALL), assign_to="forge"), start_worker()
    assert request_arrived.wait(90)
    set_connections_allowed(False)
    unblock.set()
    while "Pausing" not in worker.log.read_text():
        time.sleep(0.1)
    set_connections_allowed(True)
    wait_for_event(crib, "task_completed", task["id"])
    assert Path(task["workspace"], "count").read_text() == "once\n"
    set_connections_allowed(False)
    worker.terminate()
    assert worker.wait(30) == 128 + signal.SIGTERM


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_dbos_migration_failure_is_reported_as_a_database_error(crib, database, cli):
    with crib.container.swarm_database.begin_transaction() as connection:
        connection.execute(sa.text("CREATE SCHEMA dbos; CREATE TABLE dbos.dbos_migrations (other text)"))
    assert "the swarm's database" in cli("worker", check=False).stderr


def test_a_task_fails_after_five_expired_leases(crib):
    board = crib.container.task_board
    task = post_task(crib, assign_to="forge")
    for _ in range(5):
        expired_lease = LeaseRequest("crashing-worker", seconds=-1)
        assert board.lease_tasks(expired_lease, board.list_waiting_requirements(), max_count=1, board_concurrency=1)
        board.release_expired_leases()
    assert "stopped responding" in wait_for_event(crib, "task_failed", task["id"])["result"]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_remote_worker_serves_only_the_board_in_its_settings(
    crib, project, home, tmp_path, model, database, start_worker
):
    settings = (home / "config.toml").read_text() + f'workspaces = "{tmp_path}/shared"\n'
    checkout, unrelated = (
        write_file(tmp_path / name / ".ai/keep", "").parents[1] for name in ("checkout", "unrelated")
    )
    for space, directory in ((home, project), (tmp_path / "far", checkout)):
        write_file(space / "config.toml", settings + f'boards = {{ "{directory}" = "shop" }}\n')
    with Crib(unrelated) as other_crib:
        unrelated_task = post_task(other_crib, build_scripted_task("Not theirs"), assign_to="forge")
        task = post_task(crib, build_scripted_task("Count", COUNT_CALL), assign_to="forge")
        start_worker(directory=checkout, env=os.environ | {"TOOLCRIB_HOME": str(tmp_path / "far")})
        wait_for_event(crib, "task_completed", task["id"])
        assert call_tool(other_crib, "show_task", task_id=unrelated_task["id"])["state"] == "assigned"
    assert Path(task["workspace"], "count").read_text() == "once\n"
