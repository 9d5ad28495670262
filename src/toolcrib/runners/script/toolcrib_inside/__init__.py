"""The code that runs inside a script's sandbox, as the top-level package `toolcrib_inside`.

The interpreter may be a project's own, so these modules use only the standard library of Python 3.9.
"""
