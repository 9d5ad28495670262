"""Names and limits that several swarm modules share. It is imported at start-up, so it imports nothing."""

# The toolbox scope of the tools that only a persona can call.
WORKSPACE_SCOPE = "workspace"
# The tools in that scope that a persona may name in its toolkit, which is the `tools` list of its file.
WORKSPACE_TOOLS = ("web_search", "shell", "python", "read_file", "write_file", "list_files")
# Every persona has these in addition to its toolkit.
COMMON_TOOLS = ("search_toolkit", "recall", "remember")

MAX_TASK_TEXT_LENGTH = 20_000
# How often a client that waits for an event or for a task's end reads the board.
CLIENT_POLL_INTERVAL_SECONDS = 0.1
