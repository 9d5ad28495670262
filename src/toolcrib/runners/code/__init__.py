"""Code mode: Python that calls other tools, either once (`run_code`) or as a saved tool, which is called a workflow.

It runs in Monty (`pydantic_monty`), a sandboxed interpreter for a subset of Python. The host is this process.
"""
