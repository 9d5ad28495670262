"""`pytest -p tests.portability.plugin` runs the portable tests, and skips those that need Linux.

On Linux it also disables inotify, /proc and renameat2, in pytest and in each command and server that a test starts.
"""

import os
import sys
from pathlib import Path

import pytest

from tests.portability.site.portable_simulation import disable_linux_interfaces

SITE_DIRECTORY = Path(__file__).with_name("site")
# These test Landlock and seccomp, and cannot be imported on another system.
LINUX_ONLY_DIRECTORY = Path(__file__).parents[1] / "sandbox"
# Node id prefixes, by the Linux feature that the tests need.
LINUX_ONLY_TESTS = {
    "/proc": (
        "tests/reliability/test_faults.py::test_servers_that_share_a_project_lose_no_write",
        "tests/scripts/test_limits.py::test_no_descriptor_is_leaked",
        "tests/server/test_stdio.py::test_items_are_indexed_before_the_first_search_and_no_model_is_loaded",
        "tests/web/test_auth.py::test_the_single_use_token_is_rejected_from_another_user",
    ),
    "a memory limit": ("tests/scripts/test_limits.py::test_call_over_limit_is_stopped_and_names_setting[memory_mb",),
    "a subreaper, which finds a process that left its session": (
        "tests/scripts/test_limits.py::test_background_processes_are_killed_before_call_returns",
        "tests/scripts/test_limits.py::test_cancellation_kills_process_tree",
        "tests/scripts/test_limits.py::test_no_process_survives_killed_cli_command",
        "tests/scripts/test_limits.py::test_timeout_kills_process_tree_and_next_call_succeeds",
    ),
    "warm processes": (
        "tests/scripts/test_cache.py::test_other_process_does_not_evict_entries_of_warm_worker",
        "tests/scripts/test_calls.py::test_no_state_passes_between_calls",
        "tests/scripts/test_dependencies.py::test_library_is_imported_once_and_its_generator_is_reseeded",
        "tests/scripts/test_limits.py::test_idle_worker_is_terminated",
        "tests/scripts/test_limits.py::test_killed_worker_is_replaced",
        "tests/scripts/test_limits.py::test_warm_processes_are_bounded",
    ),
}

# An xdist worker has already applied the simulation, through the `PYTHONPATH` that it inherits.
if sys.platform == "linux" and "portable_simulation" not in sys.modules:
    disable_linux_interfaces()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SITE_DIRECTORY), os.environ.get("PYTHONPATH")]))


def pytest_ignore_collect(collection_path):
    return collection_path == LINUX_ONLY_DIRECTORY or None


def pytest_collection_modifyitems(items):
    for item in items:
        for feature, prefixes in LINUX_ONLY_TESTS.items():
            if item.nodeid.startswith(prefixes):
                item.add_marker(pytest.mark.skip(reason=f"not portable: it needs {feature}"))
