"""Runs a command with only its granted permissions, and kills it when Toolcrib exits.

    process = await start(["git", "log"], Sandbox(settings, project, permissions))
    try:
        stdout, stderr = await process.communicate()
    finally:
        process.end()

`plan` turns permissions into a plan, `process` sends it to a new supervisor process, and `supervisor` enforces it.
"""

from toolcrib.runners.sandbox.launcher import start
from toolcrib.runners.sandbox.plan import Sandbox

__all__ = ["Sandbox", "start"]
