"""Handles the requests that read a prompt, a resource, a completion or a skill."""

import asyncio
from functools import partial

from mcp.shared.exceptions import MCPError
from mcp_types import CompleteRequestParams, GetPromptRequestParams, PaginatedRequestParams, ReadResourceRequestParams

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.mcp.call_runner import CallRunner
from toolcrib.mcp.lists import build_cursor_field
from toolcrib.mcp.options import ServerOptions
from toolcrib.mcp.providers import ProviderChain
from toolcrib.mcp.replies import LEGACY_RESOURCE_NOT_FOUND, downgrade_block
from toolcrib.mcp.request_context import CallerResolver, RequestContext, is_modern_client
from toolcrib.mcp.skills import SkillProvider
from toolcrib.storage.pagination import paginate_sequence, parse_position

_SKILLS_PAGE_SIZE = 100


class ResourceHandlers:
    def __init__(
        self,
        options: ServerOptions,
        callers: CallerResolver,
        call_runner: CallRunner,
        providers: ProviderChain,
        skills: SkillProvider,
    ) -> None:
        self._options = options
        self._callers = callers
        self._call_runner = call_runner
        self._providers = providers
        self._skills = skills

    async def get_prompt(self, context: RequestContext, params: GetPromptRequestParams) -> JsonObject:
        caller = self._callers.resolve_caller(context)
        get_prompt = partial(self._providers.get_prompt, params.name, params.arguments or {}, caller)
        result: JsonObject = await self._call_runner.run_call(context, caller, get_prompt)
        for message in result.get("messages", ()):
            message["content"] = downgrade_block(message["content"], context.protocol_version)
        return result

    async def read_resource(self, context: RequestContext, params: ReadResourceRequestParams) -> JsonObject:
        caller = self._callers.resolve_caller(context)
        read_resource = partial(self._providers.read_resource, params.uri, caller)
        try:
            result: JsonObject = await self._call_runner.run_call(context, caller, read_resource)
        except CribError as error:
            if error.code == ErrorCode.NOT_FOUND and not is_modern_client(context):
                raise MCPError(LEGACY_RESOURCE_NOT_FOUND, error.message, {"uri": params.uri}) from error
            raise
        return result

    async def complete_argument(self, context: RequestContext, params: CompleteRequestParams) -> JsonObject:
        completed_method = "prompts/get" if params.ref.type == "ref/prompt" else "resources/read"
        if not self._options.serves_method(completed_method):
            message = f"this server's mode is {self._options.mode}, so it does not serve {completed_method}"
            raise CribError(ErrorCode.INVALID, message, "start it with `--full`")
        wire_params = params.model_dump(by_alias=True, exclude_none=True, exclude={"meta"})
        return await self._providers.complete_argument(wire_params, self._callers.resolve_caller(context))

    async def list_skills(self, context: RequestContext, params: PaginatedRequestParams) -> JsonObject:
        locations = list(self._skills.locate_skills(self._callers.resolve_caller(context)).values())
        page = paginate_sequence(locations, parse_position(params.cursor, "cursor"), _SKILLS_PAGE_SIZE)
        skills = await asyncio.to_thread(self._skills.describe_skills, page.items)
        return {"skills": skills, **build_cursor_field(page.next_position)}

    async def get_skill(self, context: RequestContext, params: ReadResourceRequestParams) -> JsonObject:
        return {"skill": self._skills.describe_skill(params.uri, self._callers.resolve_caller(context))}

    async def read_directory(self, context: RequestContext, params: ReadResourceRequestParams) -> JsonObject:
        return {"resources": self._skills.list_directory(params.uri, self._callers.resolve_caller(context))}
