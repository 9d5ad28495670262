"""Opt in by naming an OpenAI-compatible server on this machine:

    llama-server --jinja --port 8080 -n 200 -m SmolLM2-135M-Instruct.gguf
    TOOLCRIB_TEST_MODEL_URL=http://127.0.0.1:8080/v1 pytest tests/swarm/test_real_model.py

A model of that size proves the wiring only: that it is sent the task and the tools, that its replies are understood,
and that the task ends. It is not expected to do the task.
"""

import os

import pytest

URL = os.environ.get("TOOLCRIB_TEST_MODEL_URL")


@pytest.mark.skipif(not URL, reason="TOOLCRIB_TEST_MODEL_URL is not set")
def test_a_real_model_drives_the_loop(cli, configure):
    name = os.environ.get("TOOLCRIB_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
    configure(f'[swarm]\nmodel = "{name}"\nbase_url = "{URL}"\nmax_steps = 4')
    task = cli("task", "post", "Write hello to hello.txt", "--to", "quill", "--wait", "--json", check=False).json
    print(task)
    model_text = task["result"]["result"].partition("It said: ")[2]
    assert task["state"] == "completed" or (task["state"] == "failed" and (task["steps"] or model_text.strip()))
