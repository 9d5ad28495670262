"""Search a catalog with one peer. The benchmarks run this file in the environment that has the peers installed.

    python search_peer.py fastmcp|ratel CATALOG.json                   answers queries, as JSON Lines
    python search_peer.py ratel-hybrid CATALOG.json MODEL_DIRECTORY    does the same, with an embedding model
    python search_peer.py fastmcp-server CATALOG.json                  serves MCP on stdio

The first output line is the indexing time in seconds. Each later line has a query's top five ids and its duration.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

HIT_COUNT = 5


def create_fastmcp_server(tools):
    from fastmcp import FastMCP
    from fastmcp.server.transforms.search import BM25SearchTransform
    from fastmcp.tools import Tool

    server = FastMCP("peer", transforms=[BM25SearchTransform(max_results=HIT_COUNT)])
    for tool in tools:
        server.add_tool(Tool(name=tool["tool_id"], description=tool["description"], parameters=tool["input_schema"]))
    return server


async def index_with_fastmcp(tools):
    """Return a search function and the indexing time in seconds."""
    start_time = time.perf_counter()
    server = create_fastmcp_server(tools)

    async def search_tools(query):
        reply = await server.call_tool("search_tools", {"query": query})
        return [hit["name"] for hit in reply.structured_content["result"]]

    await search_tools("build the index")
    return search_tools, time.perf_counter() - start_time


async def index_with_ratel(tools, **hybrid_options):
    """Return a search function and the indexing time in seconds."""
    from ratel_ai import ExecutableTool, ToolCatalog

    catalog = ToolCatalog(**hybrid_options)
    first_tool, *other_tools = (
        ExecutableTool(tool["tool_id"], tool["name"], tool["description"], tool["input_schema"], {}, execute=print)
        for tool in tools
    )
    # The first registration loads the model, which does not count as indexing.
    await catalog.register(first_tool)
    start_time = time.perf_counter()
    await catalog.register(other_tools)

    async def search_tools(query):
        if hybrid_options:
            hits = await catalog.search_async(query, HIT_COUNT)
        else:
            hits = catalog.search(query, HIT_COUNT)
        return [hit.tool_id for hit in hits]

    return search_tools, time.perf_counter() - start_time


async def answer_queries(indexing_coroutine):
    search_tools, indexing_seconds = await indexing_coroutine
    print(indexing_seconds, flush=True)
    for line in sys.stdin:
        start_time = time.perf_counter()
        tool_ids = await search_tools(json.loads(line))
        print(json.dumps([tool_ids, time.perf_counter() - start_time]), flush=True)


def main():
    peer_name = sys.argv[1]
    tools = json.loads(Path(sys.argv[2]).read_text())
    match peer_name:
        case "fastmcp-server":
            create_fastmcp_server(tools).run(show_banner=False, log_level="ERROR")
        case "fastmcp":
            asyncio.run(answer_queries(index_with_fastmcp(tools)))
        case "ratel":
            asyncio.run(answer_queries(index_with_ratel(tools)))
        case "ratel-hybrid":
            embedding = {"local": sys.argv[3], "pooling": "mean"}
            asyncio.run(answer_queries(index_with_ratel(tools, method="hybrid", embedding=embedding)))
        case _:
            sys.exit(f"no peer is named {peer_name}")


if __name__ == "__main__":
    main()
