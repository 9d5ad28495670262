"""Runs `script` tools.

`runner.ScriptRunner` takes a `worker` from the `pool`, or has the `launcher` start one. A worker is a sandboxed process
that runs `toolcrib_inside` and forks once for each call. `replies` and `failures` interpret a call's outcome.

`Worker` is Toolcrib's handle on that process, which the glossary calls a warm process. A snapshot is a read-only copy
of a tool's verified files in the cache. The script runs from there, so a later edit cannot change what runs.
"""
