"""Check that real Agent Skills load unmodified: from a client's directory, after `install`, and through the registry.

    python -m benchmarks.skills --data DIR

DIR contains `skills.tar.gz`. A skill counts as loaded if `load` returns its body and each of its other files.
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.common import TOOLCRIB, create_parser, print_table
from toolcrib import Crib, CribError


def can_load_skill(crib: Crib, skill_id: str) -> bool:
    try:
        skill = crib.load(skill_id, "directive")
        for file_name in skill.get("files", ()):
            crib.load(skill_id, "directive", file=file_name)
    except CribError as error:
        print(f"{skill_id}: {error.message}", file=sys.stderr)
        return False
    return bool(skill["content"].strip())


def copy_to_client_directory(crib: Crib, skills: list[Path]) -> None:
    for skill in skills:
        shutil.copytree(skill, crib.container.project / ".claude/skills" / skill.name)


def install_directory(crib: Crib, source: Path) -> None:
    command = [TOOLCRIB, "install", str(source), "--yes", "--project", str(crib.container.project)]
    subprocess.run(command, env={"TOOLCRIB_HOME": str(crib.container.settings.home)}, check=True, capture_output=True)


def copy_through_registry(publisher: Crib, consumer: Crib, skills: list[Path]) -> None:
    for skill in skills:
        publisher.execute(skill.name, action="publish", item_type="directive")
        consumer.load(skill.name, "directive", source="registry", destination="project")


def create_project(root: Path, name: str) -> Crib:
    (root / name / ".ai").mkdir(parents=True)
    return Crib(root / name, home=root / "home/.ai")


def measure_loading(label: str, crib: Crib, skills: list[Path], set_up: Callable[[], None]) -> list[str]:
    """Call `set_up`, load each of `skills` from `crib`, and return the table's row."""
    start_time = time.perf_counter()
    set_up()
    loaded_count = sum(can_load_skill(crib, skill.name) for skill in skills)
    return [label, f"{loaded_count} of {len(skills)}", f"{time.perf_counter() - start_time:.1f}"]


def main() -> None:
    options = create_parser(__doc__, needs_data=True).parse_args()
    with tarfile.open(options.data / "skills.tar.gz") as archive, tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        source = root / "source"
        archive.extractall(source, filter="data")
        skills = sorted(path.parent for path in source.rglob("SKILL.md"))
        with (
            create_project(root, "client") as client,
            create_project(root, "publisher") as publisher,
            create_project(root, "consumer") as consumer,
        ):
            methods = [
                ("In `.claude/skills`", client, lambda: copy_to_client_directory(client, skills)),
                ("Installed from a directory", publisher, lambda: install_directory(publisher, source)),
                (
                    "Published, then loaded elsewhere",
                    consumer,
                    lambda: copy_through_registry(publisher, consumer, skills),
                ),
            ]
            rows = (measure_loading(label, crib, skills, set_up) for label, crib, set_up in methods)
            print_table(["Skills", "Loaded", "Seconds, including set-up"], rows, left_column_count=3)


if __name__ == "__main__":
    main()
