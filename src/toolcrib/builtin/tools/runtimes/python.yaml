{
  "tool_id": "python",
  "tool_type": "runtime",
  "description": "Runs Python scripts, with their locked dependencies and no other packages.",
  "executor": "subprocess",
  "config": {"command": "python3", "args": ["-I", "-B", "-X", "utf8"], "extensions": [".py"]}
}
