"""Run every trial in full, and print its counts. A trial that detects a failure raises an exception."""

import asyncio
import random
import tempfile

from benchmarks.common import DEFAULT_SETTINGS, enable_bytecode_cache, enter_temporary_project, print_table
from benchmarks.reliability import concurrency, disks, kills, limits

KILL_COUNT = 30
CORRUPTION_COUNT = 50


def run_kill_trial(scenario_name):
    with enter_temporary_project():
        step_count = kills.kill_repeatedly(scenario_name, KILL_COUNT)
    result = f"intact after {KILL_COUNT} of {KILL_COUNT} kills, {step_count} steps preserved"
    return [f"Killed during {scenario_name}", result]


def run_disk_trial(title, trial_name):
    with tempfile.TemporaryDirectory() as mount_point:
        return [title, f"{disks.run_on_small_disk(trial_name, mount_point)} clear errors, no data lost"]


def run_corruption_trial():
    with enter_temporary_project():
        disks.corrupt_index_repeatedly(random.Random(0), CORRUPTION_COUNT)
    return ["Corrupt index", f"correct hits after {CORRUPTION_COUNT} of {CORRUPTION_COUNT} corruptions"]


def run_limits_trial():
    seconds_by_case = {}
    for case_name in limits.CASES:
        with enter_temporary_project():
            seconds_by_case[case_name] = limits.run_case_with_limits(case_name).seconds
    slowest_case = max(seconds_by_case, key=seconds_by_case.__getitem__)
    result = f"all rejected; slowest {seconds_by_case[slowest_case]:.2f} s, {slowest_case}"
    return [f"{len(seconds_by_case)} inputs past a limit", result]


def run_concurrency_trial(title, **options):
    with enter_temporary_project(DEFAULT_SETTINGS):
        samples = asyncio.run(concurrency.run_concurrent_servers(**options))
    series = [f"{resource} {', '.join(str(sample[resource]) for sample in samples)}" for resource in samples[0]]
    return [title, "; ".join(["no error and no lost write", *series])]


def run_trials():
    yield from map(run_kill_trial, kills.SCENARIOS)
    yield run_disk_trial("A full disk", "full")
    yield run_disk_trial("A read-only project", "read_only")
    yield run_corruption_trial()
    yield run_limits_trial()
    yield run_concurrency_trial("8 servers, 10,000 mixed calls", server_count=8, call_count=10_000)
    yield run_concurrency_trial(
        "1 server, 60,000 calls that add no item",
        server_count=1,
        call_count=60_000,
        round_count=6,
        weights=concurrency.STEADY_STATE_WEIGHTS,
    )


def main():
    enable_bytecode_cache()
    print_table(["Trial", "Result"], run_trials(), left_column_count=2)


if __name__ == "__main__":
    main()
