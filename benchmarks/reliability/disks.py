"""Trials with a full disk, a read-only project and a corrupt index. The first two use mounts in a private namespace."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.common import KEYWORD_SEARCH_SETTINGS, REPOSITORY_ROOT, write_file
from benchmarks.reliability.kills import SCENARIOS, verify_tool_version, write_tool_version
from toolcrib import Crib, CribError

# With each of these amounts of free space, the disk fills at a different write.
FREE_KIBIBYTES = (0, 4, 16, 40, 72, 100, 140, 200, 280, 400)
INDEXED_TOOL_COUNT = 30
SQLITE_PAGE_BYTES = 4096
# The other corruptions truncate the file.
OVERWRITE_PROBABILITY = 0.7


def can_mount():
    try:
        process = subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/mnt"], capture_output=True)
    except OSError:
        return False
    return process.returncode == 0


def run_on_small_disk(trial_name, mount_point):
    """Run the trial `full` or `read_only` on a 16 MiB disk, and return the number of operations that failed."""
    code = (
        "from benchmarks.reliability import disks\n"
        f"print(disks.run_{trial_name}_trial(disks.mount_disk({str(mount_point)!r})))"
    )
    command = ["unshare", "-rm", sys.executable, "-c", code]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return int(process.stdout)


def mount_disk(mount_point):
    """Mount a disk with a project and a user space for each scenario, and return its path."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", mount_point], check=True)
    disk = Path(mount_point)
    for name in SCENARIOS:
        (disk / name / "project/.ai").mkdir(parents=True)
        write_file(disk / name / "home/config.toml", KEYWORD_SEARCH_SETTINGS)
    return disk


def iter_prepared_scenarios(disk):
    """Yield each scenario after its first step, with its project as the working directory."""
    for name, scenario in SCENARIOS.items():
        os.environ["TOOLCRIB_HOME"] = str(disk / name / "home")
        os.chdir(disk / name / "project")
        with Crib() as crib:
            scenario.prepare_project(crib)
            scenario.run_step(crib, 1)
        yield scenario


def try_step(scenario, step_number):
    """Return True if the step succeeds, or False if it raises a `CribError` with a hint. Raise any other error."""
    try:
        with Crib() as crib:
            scenario.run_step(crib, step_number)
    except CribError as error:
        assert error.hint
        return False
    return True


def fill_disk(disk, free_bytes):
    """Write a file that leaves at most `free_bytes` on `disk`, and return its path."""
    status = os.statvfs(disk)
    filler = disk / "filler"
    filler.write_bytes(bytes(max(0, status.f_bavail * status.f_frsize - free_bytes)))
    return filler


def run_full_trial(disk):
    error_count = 0
    for scenario in iter_prepared_scenarios(disk):
        for round_number, free_kibibytes in enumerate(FREE_KIBIBYTES, 1):
            step_number = 10 * round_number
            with Crib() as crib:
                scenario.run_step(crib, step_number)
            completed_steps = [step_number]
            filler = fill_disk(disk, free_kibibytes * 1024)
            if try_step(scenario, step_number + 1):
                completed_steps.append(step_number + 1)
            else:
                error_count += 1
            filler.unlink()
            with Crib() as crib:
                scenario.verify_state(crib, completed_steps)
        subprocess.run(["rm", "-rf", os.environ["TOOLCRIB_HOME"]], check=True)
    return error_count


def run_read_only_trial(disk):
    error_count = 0
    for scenario in iter_prepared_scenarios(disk):
        project = os.getcwd()
        subprocess.run(["mount", "--bind", "-o", "ro", project, project], check=True)
        # The working directory refers to the previous mount until it is entered again.
        os.chdir(project)
        if not try_step(scenario, 2):
            error_count += 1
        with Crib() as crib:
            assert crib.search("number")["search_type"] == "keyword"
        os.chdir("/")
        subprocess.run(["umount", "--lazy", project], check=True)
        os.chdir(project)
        with Crib() as crib:
            scenario.verify_state(crib, [1])
    return error_count


def corrupt_database(path, rng):
    with path.open("r+b") as file:
        file.seek(rng.randrange(path.stat().st_size // SQLITE_PAGE_BYTES) * SQLITE_PAGE_BYTES)
        if rng.random() < OVERWRITE_PROBABILITY:
            file.write(rng.randbytes(2 * SQLITE_PAGE_BYTES))
        else:
            file.truncate()


def corrupt_index_repeatedly(rng, corruption_count):
    """Corrupt the search index of the working directory's project, and verify search results after each corruption."""
    with Crib() as crib:
        for number in range(INDEXED_TOOL_COUNT):
            write_tool_version(crib, f"t{number}", number, "create", description=f"Give locker{number} a number.")
    for _ in range(corruption_count):
        with Crib() as crib:
            crib.search("number")
        for path in (crib.container.settings.cache_directory / "index").glob("*.db"):
            corrupt_database(path, rng)
        with Crib() as crib:
            for number in range(INDEXED_TOOL_COUNT):
                assert crib.search(f"locker{number}")["items"][0]["id"] == f"t{number}"
            assert verify_tool_version(crib, "t7") == 7
