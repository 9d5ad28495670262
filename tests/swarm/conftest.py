import subprocess
import uuid

import pytest
import sqlalchemy as sa

from benchmarks.scripted_model import ScriptedModelServer
from tests.conftest import TOOLCRIB
from tests.postgres import postgres_url  # noqa: F401


@pytest.fixture
def model(configure):
    """Configure a scripted model and search engine. Lines that `configure` adds next go under [swarm]."""
    with ScriptedModelServer() as server:
        configure(server.settings)
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, model, configure):
    """Run the test on an empty database of each type. Return the PostgreSQL database's name, or None for SQLite."""
    if request.param == "sqlite":
        return None
    server_url, database_name = request.getfixturevalue("postgres_url"), f"swarm_{uuid.uuid4().hex}"
    engine = sa.create_engine(server_url.replace("://", "+psycopg://"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(sa.text(f"CREATE DATABASE {database_name}"))
    engine.dispose()
    configure(f'database_url = "{server_url.rpartition("/")[0]}/{database_name}"')
    return database_name


@pytest.fixture
def start_worker(project, tmp_path):
    """Return a function that starts `toolcrib worker`. The process's attribute `log` is the path of its stderr."""
    processes = []

    def start_process(*flags, directory=project, env=None):
        log = tmp_path / f"worker-{len(processes)}.log"
        with log.open("w") as output:
            processes.append(subprocess.Popen([TOOLCRIB, "worker", *flags], cwd=directory, env=env, stderr=output))
        processes[-1].log = log
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()
        print(process.log.read_text()[-3000:])
    assert not [process for process in processes if "Traceback" in process.log.read_text()]
