"""Names that agents see. Start-up imports this module, so it imports nothing of Toolcrib."""

from typing import Literal, get_args

MemoryLayer = Literal["global", "learned", "agent"]
Severity = Literal["low", "medium", "high", "critical"]
ItemAction = Literal["create", "update", "delete", "publish", "load"]

MEMORY_LAYERS: tuple[str, ...] = get_args(MemoryLayer)
ITEM_ACTIONS: tuple[str, ...] = get_args(ItemAction)
PRIVATE_LAYER = "agent"
POLICY_DIRECTORY = ".ai/policy"
# The scope whose tools `serve --tools-only` lists in addition to the four operations.
TOOLS_ONLY_SCOPE = "tools-only"

# Each of these prompts has a tool that returns the same text.
GUIDE_TOOL_BY_PROMPT = {
    "agent_memory_usage_patterns": "get_memory_usage_guide",
    "context_preservation_strategy": "get_context_preservation_guide",
    "memory_query_optimization": "get_query_optimization_guide",
    "markdown_optimization_rules": "get_markdown_processing_guide",
    "memory_type_selection_criteria": "get_memory_type_selection_guide",
    "duplicate_detection_strategy": "get_duplicate_detection_guide",
    "directory_processing_best_practices": "get_directory_processing_guide",
    "memory_type_suggestion_guidelines": "get_type_suggestion_guide",
    "final_checklist": "get_completion_checklist",
    "policy_compliance_guide": "get_policy_compliance_guide",
    "policy_violation_recovery": "get_violation_recovery_guide",
}
# Each of these prompts runs a tool that registers an agent.
STARTUP_TOOL_BY_PROMPT = {
    "agent_startup": "initialize_new_agent",
    "development_agent_startup": "initialize_development_agent",
    "testing_agent_startup": "initialize_testing_agent",
}
# A connection that is bound to an agent may not use these tools.
MANAGEMENT_TOOLS = (*STARTUP_TOOL_BY_PROMPT.values(), "list_agents", "remove_agent")
