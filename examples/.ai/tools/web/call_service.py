# /// script
# [tool.toolcrib]
# permissions = { network = ["localhost:8080"], env = ["SERVICE_TOKEN"] }
# ///
"""Fetch JSON from the local service's HTTP API, with its token."""

import json
import os
from urllib.request import Request, urlopen


def main(url: str = "http://localhost:8080/status") -> dict:
    request = Request(url, headers={"Authorization": f"Bearer {os.environ['SERVICE_TOKEN']}"})
    with urlopen(request, timeout=30) as response:
        return json.load(response)
