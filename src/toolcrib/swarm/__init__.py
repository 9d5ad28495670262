"""The swarm: personas bid for tasks, and workers or MCP clients run them.

`posting` puts a task on the `board`. A `worker`, or a client through `claims`, leases it and calls the persona's tools
through `assignment`. A worker does so from `model_loop`, whose steps `workflows` stores.

A board is one project's task queue. A lease is the exclusive right to run a task, and expires unless it is renewed. A
claim is a client's lease. A toolkit is the set of tools that a persona may call.
"""
