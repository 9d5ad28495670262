"""A team's registry on a loopback port, and users who each have their own home and project."""

import threading
import uuid
from contextlib import ExitStack, closing, contextmanager

import pytest
import uvicorn

from tests.postgres import postgres_url  # noqa: F401
from tests.support import write_file
from toolcrib import Crib
from toolcrib.http.server import create_listener
from toolcrib.registry.server.app import create_app
from toolcrib.registry.store.identity import LOCAL_ADMIN
from toolcrib.registry.store.store import RegistryStore
from toolcrib.settings import Settings


@pytest.fixture(autouse=True)
def clear_registry_environment(monkeypatch):
    for name in ("URL", "TOKEN", "DATABASE"):
        monkeypatch.delenv(f"TOOLCRIB_REGISTRY_{name}", raising=False)


@pytest.fixture
def new_postgres(postgres_url):  # noqa: F811
    """Create an empty database and return its URL."""
    import psycopg

    name = f"registry_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_url.rpartition('/')[0]}/{name}"


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    return str(tmp_path / "team.db") if request.param == "sqlite" else request.getfixturevalue("new_postgres")


class RegistryUser(Crib):
    """A user with their own home directory, who fetches the roster before every use."""

    def __init__(self, directory, project=None):
        self.home = directory / ".ai"
        self.project = project or directory / "the project"
        if not self.home.exists():
            write_file(self.home / "config.toml", '[search]\nmodel = ""\n[registry]\nrefresh_seconds = 0\n')
        (self.project / ".ai").mkdir(parents=True, exist_ok=True)
        super().__init__(self.project, home=self.home)
        self.registry_connection = self.container.registry_connection
        self.registry = self.container.registry
        self.lock_file = self.project / ".ai/toolcrib.lock"

    def publish(self, item_id, item_type="tool", **parameters):
        return self.execute(item_id, parameters, action="publish", item_type=item_type)

    def install(self, source, only=(), space="project"):
        return self.run_coroutine(
            self.registry.install_items(str(source), None, space, self.aio.caller, only)
        ).to_dict()

    def sync(self, **options):
        return self.run_coroutine(self.container.sync_service.sync_project(self.aio.caller, **options)).to_dict()


@pytest.fixture
def create_user(tmp_path):
    """Return a function that creates a user of the embedded registry."""
    with ExitStack() as stack:
        yield lambda name, project=None: stack.enter_context(RegistryUser(tmp_path / name, project))


class RegistryServer:
    def __init__(self, url, store, create_user, stop):
        self.url = url
        self.store = store
        self.stop = stop
        self._create_user = create_user

    def issue_token(self, name, access_level="publish", days=1, is_admin=False):
        """Add the member `name` and return the secret of a new token for them."""
        self.store.members.add_member(LOCAL_ADMIN, name, is_admin=is_admin)
        return self.store.tokens.create_token(LOCAL_ADMIN, name, access_level, days).secret

    def add_user(self, name, project=None, **options):
        """Return a new user who has logged in as the member `name`."""
        user = self._create_user(name, project)
        user.registry_connection.log_in(self.url, self.issue_token(name, **options))
        return user


@pytest.fixture
def start_server(tmp_path, create_user):
    """Return a function that starts a server. It takes the keys of `[registry]`, and ASGI middleware."""

    @contextmanager
    def run_server(config="", wrap=lambda app: app):
        directory = tmp_path / f"server-{uuid.uuid4().hex}"
        settings = Settings(write_file(directory / "config.toml", f'[search]\nmodel = ""\n[registry]\n{config}').parent)
        with closing(RegistryStore(settings)) as store, create_listener(("127.0.0.1", 0)) as listener:
            server = uvicorn.Server(uvicorn.Config(wrap(create_app(settings, store)), log_config=None, lifespan="off"))
            thread = threading.Thread(target=server.run, args=[[listener]])

            def stop():
                server.should_exit = server.force_exit = True
                thread.join()

            thread.start()
            try:
                yield RegistryServer(f"http://127.0.0.1:{listener.getsockname()[1]}", store, create_user, stop)
            finally:
                stop()

    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(run_server(*args, **options))


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def alice(server):
    return server.add_user("alice")


@pytest.fixture
def bob(server):
    return server.add_user("bob")


@pytest.fixture
def boss(server):
    """Return an administrator's HTTP client."""
    return server.add_user("boss", is_admin=True).registry_connection.get_remote_registry()
