"""`toolcrib task`."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.scripted_model import build_scripted_task
from tests.swarm.support import call_tool, post_task


def test_without_a_model_a_task_is_assigned_and_waits(cli):
    posted = cli("task", "post", "Write a fibonacci function", "--json").json
    assert (posted["state"], posted["assigned_to"], len(posted["bids"])) == ("assigned", "forge", 6)
    assert f"{posted['id']}  assigned   forge" in cli("task", "list").stdout
    waiting_process = cli("task", "post", "Search for Python tutorials", "--wait", check=False)
    assert (
        waiting_process.returncode == 1
        and "assigned (echo)" in waiting_process.stdout
        and "no model is configured" in waiting_process.stdout
    )
    assert "no model is configured" in cli("worker", check=False).stderr
    cli("task", "cancel", posted["id"])
    lines = cli("task", "watch", posted["id"], "--after", "7").stdout.splitlines()
    assert [line.split()[2] for line in lines] == ["task_assigned", "task_cancelled"]
    assert "forge-001  idle" in cli("task", "agents").stdout
    assert cli("task", "show", "nothing", "--json", check=False).json["code"] == "not_found"


def test_post_with_wait_runs_only_that_task_in_process(cli, crib, model):
    other_task = post_task(crib, build_scripted_task("Not this one"), assign_to="quill")
    text = build_scripted_task("Write a poem", ("write_file", {"path": "poem.md", "content": "Rain"}))
    process = cli("task", "post", text, "--to", "quill", "--wait", "--json")
    assert process.json["result"]["tools_used"] == ["write_file"] and "task_completed" in process.stderr
    assert Path(process.json["workspace"], "poem.md").read_text() == "Rain"
    assert json.loads(process.json["steps"][0]["arguments"])["path"] == "poem.md"
    assert "step 1: write_file (ok)" in cli("task", "show", process.json["id"]).stdout
    assert call_tool(crib, "show_task", task_id=other_task["id"])["state"] == "assigned"


def test_a_database_error_omits_the_password(cli, configure, tmp_path):
    configure(f'[swarm]\ndatabase_url = "postgresql://me:hunter2@/tasks?host={tmp_path}"')
    error = cli("task", "list", "--json", check=False).json
    assert error["code"] == "unavailable" and "hunter2" not in str(error) and "database_url" in error["hint"]


CLOSE_RUNNER_SCRIPT = """
import asyncio, time
from toolcrib.crib import AsyncCrib
from toolcrib.swarm.workflows import WorkflowRunner

async def main():
    loop = asyncio.get_running_loop()
    runner = WorkflowRunner(AsyncCrib().container.swarm_database, "worker")
    await runner.register_queue()
    # With no further threads, jobs wait in the executor's queue, as they do on a busy machine.
    loop._default_executor.executor._max_workers = 1
    jobs = []
    delete_obsolete_state = runner.delete_obsolete_state

    async def delete_then_queue_jobs(worker_ids):
        await delete_obsolete_state(worker_ids)
        jobs.extend(loop.run_in_executor(None, time.sleep, 0.02) for _ in range(200))

    runner.delete_obsolete_state = delete_then_queue_jobs
    await runner.aclose()
    print(len(await asyncio.gather(*jobs)))

asyncio.run(main())
"""


def test_closing_the_workflow_runner_cancels_no_other_executor_job(project):
    """`--wait` reads events in the default executor, which DBOS replaces with its own."""
    process = subprocess.run([sys.executable, "-c", CLOSE_RUNNER_SCRIPT], cwd=project, capture_output=True, text=True)
    assert process.stdout == "200\n", process.stderr
