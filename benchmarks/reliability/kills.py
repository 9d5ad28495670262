"""Kill a process at a random time during its work, and verify in another process that all state is intact."""

import itertools
import json
import random
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from pathlib import Path

from toolcrib import Crib

CLIENT_SETTINGS = '{\n  // Mine.\n  "mcpServers": {"one": {"command": "x"}}\n}\n'
CLIENT_SETTINGS_PATH = Path(".cursor/mcp.json")
# Each worker numbers its steps from a new multiple of this.
STEPS_PER_WORKER = 1000


def build_tool_files(number):
    """Return a tool's files. Each contains `number`, so that a mixture of versions is detectable."""
    main_script = f'"""Give a number."""\ndef main() -> int:\n    return {number}\n'
    return {"main.py": main_script} | {f"data/{index}.txt": f"{number}\n" * 2000 for index in range(6)}


def write_tool_version(crib, tool_id, number, action, **parameters):
    parameters = {"files": build_tool_files(number), "version": f"1.0.{number}", **parameters}
    return crib.execute(tool_id, parameters, action=action)


def delete_tool(crib, tool_id):
    crib.execute(tool_id, {"confirm": True}, action="delete")


def verify_tool_version(crib, tool_id, **load_options):
    """Assert that the tool is signed and that all its files are of one version. Return that version's number."""
    tool = crib.load(tool_id, **load_options)
    number = int(tool["version"].rpartition(".")[2])
    assert tool["status"] == "verified", tool
    for file_name, expected in build_tool_files(number).items():
        content = crib.load(tool_id, file=file_name, **load_options)["content"]
        assert content == expected, f"{tool_id}: {file_name} is of another version"
    return number


def list_tool_ids(crib):
    catalog = crib.container.catalog
    catalog.begin_operation()
    return [location.id for location in catalog.list_locations(item_type="tool", space="project")]


class Scenario(ABC):
    """An operation that a worker repeats until it is killed."""

    def prepare_project(self, crib):
        return

    @abstractmethod
    def run_step(self, crib, number):
        """Perform the operation once. `number` is different for each step."""

    @abstractmethod
    def verify_state(self, crib, completed_steps):
        """Assert that the state is consistent, and includes the effect of each number in `completed_steps`."""


class CreateScenario(Scenario):
    def run_step(self, crib, number):
        write_tool_version(crib, f"t{number}", number, "create")

    def verify_state(self, crib, completed_steps):
        assert set(completed_steps) <= {verify_tool_version(crib, tool_id) for tool_id in list_tool_ids(crib)}
        for tool_id in list_tool_ids(crib):
            delete_tool(crib, tool_id)


class UpdateScenario(Scenario):
    def prepare_project(self, crib):
        write_tool_version(crib, "t", 0, "create")

    def run_step(self, crib, number):
        write_tool_version(crib, "t", number, "update")

    def verify_state(self, crib, completed_steps):
        # The worker may have finished one more step than it reported.
        assert verify_tool_version(crib, "t") in (completed_steps[-1], completed_steps[-1] + 1)
        assert crib.execute("t")["result"] == verify_tool_version(crib, "t")


class DeleteScenario(CreateScenario):
    def run_step(self, crib, number):
        super().run_step(crib, number)
        delete_tool(crib, f"t{number}")

    def verify_state(self, crib, completed_steps):
        assert not {f"t{number}" for number in completed_steps} & set(list_tool_ids(crib))
        super().verify_state(crib, [])


class PublishScenario(UpdateScenario):
    def run_step(self, crib, number):
        super().run_step(crib, number)
        crib.execute("t", action="publish")

    def verify_state(self, crib, completed_steps):
        super().verify_state(crib, completed_steps)
        versions = crib.load("t", source="registry")["versions"]
        assert {f"1.0.{number}" for number in completed_steps} <= set(versions)
        for version in versions[:2]:
            verify_tool_version(crib, "t", source="registry", version=version)


class InstallScenario(Scenario):
    def prepare_project(self, crib):
        for number, action in enumerate(("create", "update")):
            write_tool_version(crib, "t", number, action)
            crib.execute("t", action="publish")
        delete_tool(crib, "t")

    def run_step(self, crib, number):
        crib.load("t", source="registry", destination="project", version=f"1.0.{number % 2}")

    def verify_state(self, crib, completed_steps):
        verify_tool_version(crib, "t", source="project")
        subprocess.run([sys.executable, "-m", "toolcrib", "sync", "--locked"], check=True, capture_output=True)
        verify_tool_version(crib, "t", source="project")


class ConnectScenario(Scenario):
    def prepare_project(self, crib):
        CLIENT_SETTINGS_PATH.parent.mkdir()
        CLIENT_SETTINGS_PATH.write_text(CLIENT_SETTINGS)

    def run_step(self, crib, number):
        self._get_connection(crib).connect([], None)
        self._get_connection(crib).undo()

    def verify_state(self, crib, completed_steps):
        if CLIENT_SETTINGS_PATH.read_text() != CLIENT_SETTINGS:
            assert self._get_connection(crib).connect([], None).status == "unchanged"
            self._get_connection(crib).undo()
        assert CLIENT_SETTINGS_PATH.read_text() == CLIENT_SETTINGS

    def _get_connection(self, crib):
        return crib.container.client_connector.get_connection("cursor", in_project=True)


class RememberScenario(Scenario):
    def run_step(self, crib, number):
        crib.execute("remember", {"content": f"Locker code{number} is in the hall.", "layer": "learned"})

    def verify_state(self, crib, completed_steps):
        for number in completed_steps:
            memories = crib.execute("recall", {"query": f"code{number}"})["result"]["items"]
            assert f"Locker code{number} is in the hall." in [memory["content"] for memory in memories]


SCENARIOS = {
    "create": CreateScenario(),
    "update": UpdateScenario(),
    "delete": DeleteScenario(),
    "publish": PublishScenario(),
    "install": InstallScenario(),
    "connect": ConnectScenario(),
    "remember": RememberScenario(),
}


def run_worker(scenario_name, first_step):
    """Run steps until killed, and print each one's number and duration when it completes."""
    with Crib() as crib:
        for number in itertools.count(first_step):
            start_time = time.perf_counter()
            SCENARIOS[scenario_name].run_step(crib, number)
            print(json.dumps({"number": number, "seconds": time.perf_counter() - start_time}), flush=True)


def start_and_kill_worker(scenario_name, first_step, rng):
    """Kill a worker after two steps, at a random time within the next two. Return the step numbers that it reported."""
    code = f"import runpy; runpy.run_path({__file__!r})['run_worker']({scenario_name!r}, {first_step})"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as worker:
        reports = [json.loads(worker.stdout.readline()) for _ in range(2)]
        time.sleep(rng.uniform(0, 2 * reports[-1]["seconds"]))
        assert worker.poll() is None
        worker.kill()
        reports.extend(map(json.loads, worker.stdout))
    return [report["number"] for report in reports]


def kill_repeatedly(scenario_name, kill_count, seed=0):
    """Run the scenario in the working directory, and return the number of steps that the workers reported."""
    scenario = SCENARIOS[scenario_name]
    rng = random.Random(seed)
    step_count = 0
    with Crib() as crib:
        scenario.prepare_project(crib)
    for worker_number in range(1, kill_count + 1):
        completed_steps = start_and_kill_worker(scenario_name, worker_number * STEPS_PER_WORKER, rng)
        with Crib() as crib:
            scenario.verify_state(crib, completed_steps)
            assert crib.container.check_items_health()["problems"] == []
        step_count += len(completed_steps)
    with Crib() as crib:
        write_tool_version(crib, "last", 0, "create")
    assert not list(Path().rglob("*.tmp"))
    return step_count
