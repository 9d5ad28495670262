"""Downloads a model's files into the Hugging Face cache, in a separate process.

A command ends long before a download does, and the hub's client cannot resume one, so the download must outlive the
process that starts it.
"""

import fcntl
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

# A user may configure a huge timeout for "no limit", and httpcore2 overflows on a timeout of over 24 days.
_MAX_TIMEOUT_SECONDS = 24 * 3600


def download_model_files(model_name: str, file_names: Sequence[str], lock_path: Path) -> None:
    """Block until the download has finished. Raise `OSError` with the reason if it fails."""
    command = [sys.executable, "-P", "-m", __name__, model_name, *file_names]
    environment = os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    with lock_path.open("a") as lock_file:
        # The child inherits the lock as its stdin, so that commands on a slow network do not each start a download.
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        # `subprocess.run` would kill the child at Ctrl-C, and the partial file would stay in the cache forever.
        with Popen(
            command, stdin=lock_file, stdout=PIPE, stderr=DEVNULL, env=environment, start_new_session=True
        ) as process:
            reason = process.communicate()[0].decode(errors="replace")
    if process.returncode:
        raise OSError(reason or f"the download ended with status {process.returncode}")


def _download_file(model_name: str, file_name: str) -> None:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url

    timeout = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_ETAG_TIMEOUT = timeout
    # Without a network this fails immediately, whereas a download would retry for most of a minute.
    expected_size = get_hf_file_metadata(hf_hub_url(model_name, file_name), timeout=timeout).size
    # The client trusts any file in its cache, even one that a copy or a crash truncated.
    if os.path.getsize(hf_hub_download(model_name, file_name)) != expected_size:
        hf_hub_download(model_name, file_name, force_download=True)


def main(model_name: str, *file_names: str) -> None:
    try:
        for file_name in file_names:
            _download_file(model_name, file_name)
    except Exception as error:
        # The client's own message may say only that the file is neither on the hub nor in the cache.
        print(error.__cause__ or error)
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
