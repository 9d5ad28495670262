{
  "tool_id": "bash",
  "tool_type": "runtime",
  "description": "Runs bash scripts.",
  "executor": "subprocess",
  "config": {"command": "bash", "extensions": [".sh", ".bash"]}
}
