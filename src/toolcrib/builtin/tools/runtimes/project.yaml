{
  "tool_id": "project",
  "tool_type": "runtime",
  "description": "Runs a script with the project's own virtual environment or node_modules.",
  "executor": "subprocess",
  "config": {"command": ".venv/bin/python", "args": ["-I", "-B", "-X", "utf8"]}
}
