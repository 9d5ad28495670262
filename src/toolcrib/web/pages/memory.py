"""Lists, searches, supersedes and forgets the agents' memories."""

from starlette.responses import Response

from toolcrib.agents.constants import MEMORY_LAYERS, PRIVATE_LAYER
from toolcrib.agents.memory.notes import INGESTED_ID_PREFIX
from toolcrib.web.rendering import render_template
from toolcrib.web.routing import DASHBOARD_CALLER, RequestContext, Router, build_change_response

router = Router()
_PAGE_SIZE = 20


@router.get("/memory")
async def show_memories(context: RequestContext) -> Response:
    """List or search the memories of the layers that `layer_filter` selects.

    It is the name of a shared layer, `agent:ID` for that agent's private layer, or empty for both shared layers.
    """
    memory = context.container.memory
    query = context.get_text("q")
    offset = context.get_position("start")
    layer_filter = context.get_text("layer_filter")
    layer, _, agent_id = layer_filter.partition(":")
    layers = [layer] if layer else None
    variables: dict[str, object]
    if query:
        reply = await memory.search_memories(DASHBOARD_CALLER, query, layers, _PAGE_SIZE, agent_id=agent_id or None)
        variables = {"memories": reply.items, "search_note": reply.note}
    else:
        page = await memory.list_memories(DASHBOARD_CALLER, layers, offset, _PAGE_SIZE, agent_id=agent_id or None)
        variables = {"memories": page.items, "page": page, "page_size": _PAGE_SIZE}
    agents = context.container.agents.list_agents()
    return render_template(
        "memory.html",
        query=query,
        layer_filter=layer_filter,
        agent_id=agent_id,
        private_layer_owners=[agent.id for agent in agents if PRIVATE_LAYER in agent.layers],
        INGESTED_ID_PREFIX=INGESTED_ID_PREFIX,
        **variables,
    )


@router.post("/memory/supersede")
async def supersede_memory(context: RequestContext) -> Response:
    arguments = {name: context.get_text(name) for name in ("content", "supersedes", "agent_id", "tags", "source")}
    await context.call_builtin_tool("remember", layer=context.get_choice("layer", MEMORY_LAYERS), **arguments)
    return build_change_response("Superseded the memory")


@router.post("/memory/forget")
async def forget_memory(context: RequestContext) -> Response:
    await context.call_builtin_tool(
        "forget",
        id=context.get_text("id"),
        agent_id=context.get_text("agent_id"),
        all_passages=context.get_flag("all_passages"),
    )
    return build_change_response("Forgot the memory")
