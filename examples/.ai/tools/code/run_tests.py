# /// script
# [tool.toolcrib]
# executor = "project"
# permissions = { read = ["."] }
# ///
"""Run the project's pytest suite and summarise the failures."""

import os
from collections import Counter

import pytest


class Summary:
    def __init__(self):
        self.counts = Counter()
        self.failures = []

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.counts[report.outcome] += 1
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            reason = crash.message if crash else report.longreprtext
            where = f"{os.path.relpath(crash.path)}:{crash.lineno}" if crash else report.location[0]
            self.failures.append({"test": report.nodeid, "where": where, "reason": reason[:500]})

    def pytest_collectreport(self, report):
        if report.failed:
            self.counts["failed"] += 1
            self.failures.append({"test": report.nodeid, "reason": report.longreprtext[-500:]})


def main(select: str = "") -> dict:
    """
    Args:
        select: Run only the tests whose names match, as pytest's -k does.
    """
    cache_directory = os.path.join(os.environ["TMPDIR"], "pytest-cache")
    summary = Summary()
    status = pytest.main(["-q", "-k", select, "-o", f"cache_dir={cache_directory}"], [summary])
    if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
        raise SystemExit(status)
    return {"passed": 0, "failed": 0, **summary.counts, "failures": summary.failures}
