{
  "tool_id": "node",
  "tool_type": "runtime",
  "description": "Runs JavaScript with Node.js.",
  "executor": "subprocess",
  "config": {"command": "node", "extensions": [".js", ".mjs", ".cjs"]}
}
