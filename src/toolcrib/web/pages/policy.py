"""The policy's rules and violations, and each agent's scope."""

import asyncio

from starlette.responses import Response

from toolcrib.agents.policy.service import LATEST_VERSION
from toolcrib.errors import CribError
from toolcrib.web.rendering import render_template
from toolcrib.web.routing import DASHBOARD_CALLER, RequestContext, Router

router = Router()
_PAGE_SIZE = 20


@router.get("/policy")
async def show_policy(context: RequestContext) -> Response:
    policy_service = context.container.policy
    requested_version = context.get_text("version")
    offset = context.get_position("start")
    violations = await asyncio.to_thread(policy_service.list_violations, DASHBOARD_CALLER, offset, _PAGE_SIZE)
    policy = None
    policy_error = None
    try:
        policy = policy_service.describe_policy(requested_version or LATEST_VERSION)
    except CribError as error:
        # The violations and the agents are still shown if the policy is invalid.
        policy_error = error
    return render_template(
        "policy.html",
        policy=policy,
        error=policy_error,
        requested_version=requested_version,
        violations=violations,
        page_size=_PAGE_SIZE,
        agents=context.container.agents.list_agents(),
    )
