"""Run the benchmarks in sequence, and print the machine, the date and each table as Markdown.

    python -m benchmarks --data DIR [NAME ...]

Without NAME, it runs all except `conformance`, which needs Node 26, and `reliability`, which is slow. Each benchmark
also runs alone, with more options: see `python -m benchmarks.NAME --help`. Keep the machine otherwise idle.
"""

import os
import platform
import subprocess
import sys
import time
from contextlib import suppress
from datetime import date
from importlib.metadata import version
from pathlib import Path

from benchmarks.common import REPOSITORY_ROOT, create_parser, install_peers, print_table, run_command

DEFAULT_BENCHMARKS = (
    "search_quality",
    "search_scale",
    "warm_call",
    "file_access",
    "startup",
    "gateway",
    "wide",
    "code_mode",
    "openapi",
    "memory",
    "skills",
    "registry_scale",
    "swarm_routing",
    "swarm",
    "dashboard",
)
ALL_BENCHMARKS = (*DEFAULT_BENCHMARKS, "conformance", "reliability")
PRINT_PEER_VERSIONS = """
from importlib.metadata import version
print(f"FastMCP {version('fastmcp')}, Ratel {version('ratel-ai')}")
"""


def get_processor_name():
    with suppress(OSError, IndexError):
        return Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    return platform.machine()


def describe_conditions():
    memory_gb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    peer_versions = run_command(install_peers(), "-c", PRINT_PEER_VERSIONS).strip()
    return [
        ["Date", date.today()],
        ["Hardware", f"{get_processor_name()}, {os.cpu_count()} cores, {memory_gb:.0f} GB"],
        ["System", f"{platform.system()} {platform.release()}, Python {platform.python_version()}"],
        ["Versions", f"Toolcrib {version('toolcrib')}, {peer_versions}"],
        ["Initial load average", f"{os.getloadavg()[0]:.1f}"],
    ]


def run_benchmark(name, options):
    """Return True if the benchmark succeeds. It runs in its own process, so it shares no model, threads or memory."""
    command = [sys.executable, "-m", f"benchmarks.{name}", "--data", options.data]
    if options.ratel_hybrid and name.startswith("search_"):
        command.append("--ratel-hybrid")
    print(f"## {name}\n", flush=True)
    start_time = time.perf_counter()
    has_succeeded = subprocess.run(command, cwd=REPOSITORY_ROOT).returncode == 0
    outcome = "Took" if has_succeeded else "FAILED after"
    print(f"\n{outcome} {time.perf_counter() - start_time:.0f} s.\n", flush=True)
    return has_succeeded


def main():
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("names", nargs="*", metavar="NAME", default=DEFAULT_BENCHMARKS, help=", ".join(ALL_BENCHMARKS))
    parser.add_argument("--ratel-hybrid", action="store_true", help="also run Ratel with Toolcrib's model (slow)")
    options = parser.parse_args()
    if unknown_names := set(options.names) - set(ALL_BENCHMARKS):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown_names))}; --help lists them")
    print_table(["Conditions", ""], describe_conditions(), left_column_count=2)
    failed_names = [name for name in options.names if not run_benchmark(name, options)]
    if failed_names:
        sys.exit(f"failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
