import shutil
from pathlib import Path

import sqlalchemy as sa

from benchmarks.scripted_model import build_scripted_task
from tests.support import assert_raises_code, write_file
from tests.swarm.support import ClaimedTask, call_tool, iter_events, post_task
from toolcrib import Crib
from toolcrib.swarm import database as tables
from toolcrib.swarm.database import tasks


def test_keep_tasks_prunes_the_oldest_ended_tasks_and_keeps_their_files(crib, database, configure):
    configure("keep_tasks = 1")
    last_ended, waiting = ClaimedTask(crib, "quill"), post_task(crib, assign_to="quill")
    with_file, cancelled = ClaimedTask(crib, "quill"), ClaimedTask(crib, "quill")
    with_file("write_file", path="kept", content="mine")
    with_file.complete()
    call_tool(crib, "cancel_task", task_id=cancelled.id)
    last_ended.complete()
    assert not Path(last_ended.post_reply["workspace"]).exists()
    retained = {post_task(crib, assign_to="quill")["id"], waiting["id"], last_ended.id}
    assert {task["id"] for task in call_tool(crib, "list_tasks")["items"]} == retained
    assert {event["task_id"] for event in iter_events(crib)} == retained
    assert Path(with_file.post_reply["workspace"], "kept").read_text() == "mine"
    assert not Path(cancelled.post_reply["workspace"]).exists()


def test_a_task_is_pruned_30_days_after_it_ends(crib):
    ended, waiting = ClaimedTask(crib, "quill"), post_task(crib, assign_to="quill")
    ended.complete()

    def post_task_after(days):
        with crib.container.swarm_database.begin_transaction() as connection:
            connection.execute(tasks.update().values(expires_at=tasks.c.expires_at - days * 86_400))
        post_task(crib, assign_to="quill")

    post_task_after(29)
    assert call_tool(crib, "show_task", task_id=ended.id)["state"] == "completed"
    post_task_after(2)
    with assert_raises_code("not_found"):
        call_tool(crib, "show_task", task_id=ended.id)
    assert call_tool(crib, "show_task", task_id=waiting["id"])["state"] == "assigned"


def test_tasks_of_a_deleted_project_are_pruned_but_not_of_an_unmounted_one(crib, tmp_path):
    directories = {name: tmp_path / name / "shop" for name in ("deleted", "unmounted", "idle")}
    for name, directory in directories.items():
        with Crib(write_file(directory / ".ai/keep", "").parents[1]) as other_crib:
            post_task(other_crib, name, assign_to="quill")
            writer = ClaimedTask(other_crib, "quill")
            writer("write_file", path="kept", content="mine")
    database = crib.container.swarm_database
    with database.begin_transaction() as connection:
        is_unmounted_board = tables.boards.c.board == str(directories["unmounted"])
        connection.execute(
            tables.boards.update().where(is_unmounted_board).values(mount_point=str(tmp_path / "unmounted"))
        )
    shutil.rmtree(directories["deleted"])
    shutil.rmtree(directories["unmounted"])

    def list_boards_after(days):
        with database.begin_transaction() as connection:
            connection.execute(tables.events.update().values(time=tables.events.c.time - days * 86_400))
        post_task(crib, assign_to="quill")
        with database.begin_transaction() as connection:
            retained = set(connection.scalars(sa.union(sa.select(tasks.c.board), sa.select(tables.events.c.board))))
        return {name for name, directory in directories.items() if str(directory) in retained}

    assert list_boards_after(29) == {"deleted", "unmounted", "idle"}
    assert list_boards_after(2) == {"unmounted", "idle"}
    assert len(list(Path(writer.post_reply["workspace"]).parent.glob("*/kept"))) == 3
    with Crib(write_file(directories["deleted"] / ".ai/keep", "").parents[1]) as recreated_crib:
        assert post_task(recreated_crib, assign_to="quill")["state"] == "assigned"


def test_stored_steps_are_deleted_when_a_task_ends_without_its_worker(crib, model, database, configure, cli, tmp_path):
    configure("lease_seconds = 3")
    model.on_request = lambda request: 401
    (other_project := tmp_path / "elsewhere").mkdir()
    paused = [
        cli(
            "task", "post", build_scripted_task("Wait"), "--to", "quill", "--wait", "--json", check=False, cwd=directory
        ).json["id"]
        for directory in (crib.container.project, other_project)
    ]
    call_tool(crib, "cancel_task", task_id=paused[0])
    with crib.container.swarm_database.begin_transaction() as connection:
        connection.execute(tasks.update().values(expires_at=tasks.c.expires_at - 60))
    model.on_request = lambda request: None
    cli("task", "post", build_scripted_task("Next"), "--to", "quill", "--wait")
    with crib.container.swarm_database.begin_transaction() as connection:
        table = "dbos.operation_outputs" if database else "operation_outputs"
        assert set(connection.scalars(sa.text(f"SELECT workflow_uuid FROM {table}"))) == {paused[1]}
