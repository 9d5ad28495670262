from contextlib import ExitStack

import pytest

from toolcrib import Crib


def _make_tool_runner(crib):
    return lambda tool, /, **arguments: crib.execute(tool, arguments)["result"]


@pytest.fixture
def run(crib):
    """Return `run(tool, **arguments)`, which runs a tool as the owner and returns its result."""
    return _make_tool_runner(crib)


@pytest.fixture
def bind(crib, project, run):
    """Return `bind(agent_id, **scope)`, which registers an agent and returns its `run`. `run.crib` is bound to it."""
    with ExitStack() as stack:

        def bind_agent(agent_id, memory_layers="global,learned,agent", **scope):
            run("initialize_new_agent", agent_id=agent_id, memory_layers=memory_layers, **scope)
            agent_crib = stack.enter_context(Crib(project, caller=crib.container.agents.build_caller(agent_id)))
            run_as_agent = _make_tool_runner(agent_crib)
            run_as_agent.crib = agent_crib
            return run_as_agent

        yield bind_agent
