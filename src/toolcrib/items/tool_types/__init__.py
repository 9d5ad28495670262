"""One module for each `ToolType`, which defines a `SPEC`, and the `config` syntax that runners share with it."""
