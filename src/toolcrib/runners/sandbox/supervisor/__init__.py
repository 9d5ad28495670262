"""The supervisor: the process that starts a command, handles its system calls, and kills its process tree.

It runs in a bare interpreter as the top-level package `supervisor`, so its modules import only the standard library and
each other. Every cold start waits for those imports, so the start-up path avoids `typing`, `enum`, `collections` and
`re`, and uses `_signal`, `_socket` and `_thread`, whose public wrappers import them.

Terms in this package:

- The caller is the sandboxed thread whose system call is being handled.
- To pin a file is to hold an `O_PATH` descriptor for it, so that a check and the operation after it see the same inode.
- An owned directory is one that Toolcrib provides for writing, such as the scratch directory. It needs no grant.
- The private directories are removed with the command. They are the scratch directory, for the files that it returns,
  and the temporary directory, which is its `HOME` and `TMPDIR`.
"""

# On Linux, the proxy address that a command is given. Nothing listens there: the supervisor intercepts the `connect`.
PROXY_ADDRESS = ("127.84.67.1", 3128)
# The exit code, and the prefix of the line on stderr, of a command that could not be confined or started.
START_FAILURE_EXIT_CODE = 126
START_FAILURE_PREFIX = "toolcrib sandbox: cannot start: "
# Sent on the control socket before a command is killed for exceeding `file_mb`.
QUOTA_EXCEEDED_MESSAGE = b"Q"
