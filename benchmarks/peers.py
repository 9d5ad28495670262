"""Start `search_peer.py` in the environment that has `fastmcp` and `ratel-ai`."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import hf_hub_download

from benchmarks.common import install_peers


class PeerResult(NamedTuple):
    tool_ids: list[str]
    seconds: float


class SearchPeer:
    """The client of a running `search_peer.py`."""

    def __init__(self, process):
        self._process = process
        self.indexing_seconds = float(process.stdout.readline())

    def search_tools(self, query):
        """Return the peer's top five ids, and the duration of its search."""
        print(json.dumps(query), file=self._process.stdin, flush=True)
        return PeerResult(*json.loads(self._process.stdout.readline()))


def download_model():
    """Download Toolcrib's default model in the format that Ratel reads, and return its directory."""
    file_names = ("config.json", "tokenizer.json", "model.safetensors")
    paths = [hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", file_name) for file_name in file_names]
    return Path(paths[0]).parent


def build_peer_command(work_directory, peer_name, tools):
    """Write `tools` to a file in `work_directory`, and return the command that starts the peer on it."""
    catalog_file = work_directory / f"{peer_name}.json"
    catalog_file.write_text(json.dumps(tools))
    # Without -P, the modules in this directory would shadow the peers' modules of the same name.
    command = [install_peers(), "-P", Path(__file__).with_name("search_peer.py"), peer_name, catalog_file]
    if peer_name == "ratel-hybrid":
        command.append(download_model())
    return [str(argument) for argument in command]


@contextmanager
def start_peer(work_directory, peer_name, tools):
    """Yield a `SearchPeer` that has indexed `tools`."""
    command = build_peer_command(work_directory, peer_name, tools)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield SearchPeer(process)
