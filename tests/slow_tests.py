"""Marks as `slow` the tests that `dev.py fast` leaves out. A single test can also use `@pytest.mark.slow`."""

from pathlib import Path

import pytest

TESTS_DIRECTORY = Path(__file__).parent
# Each of these starts a Toolcrib process or loads the embedding model.
SLOW_FIXTURES = {"cli", "connect", "embeddings"}
# The tests under these paths start servers or a browser, install packages, or wait for timeouts.
SLOW_PATHS = (
    "agents/test_formatted_policy.py",
    "agents/test_memory.py",
    "agents/test_prompts_and_resources.py",
    "agents/test_supersede.py",
    "api/test_imported_secrets.py",
    "api/test_registry_api.py",
    "api/test_transport.py",
    "cli",
    "clients/test_import.py",
    "clients/test_imported_passwords.py",
    "code/test_integration.py",
    "code/test_suspension.py",
    "compatibility",
    "docs",
    "extension",
    "items/test_formatters.py",
    "items/test_merge_conflicts.py",
    "lifecycle/test_name_properties.py",
    "operations/test_mcp_operations.py",
    "registry/test_clones.py",
    "registry/test_crash_recovery.py",
    "registry/test_http.py",
    "registry/test_install.py",
    "registry/test_membership.py",
    "registry/test_migrations.py",
    "registry/test_sharing.py",
    "registry/test_source_conflicts.py",
    "registry/test_store.py",
    "registry/test_sync.py",
    "reliability",
    "sandbox/test_confinement.py",
    "sandbox/test_credentials.py",
    "sandbox/test_network.py",
    "sandbox/test_processes.py",
    "sandbox/test_write_limit.py",
    "scripts/test_boolean_flags.py",
    "scripts/test_cache.py",
    "scripts/test_dependencies.py",
    "scripts/test_examples.py",
    "scripts/test_failures.py",
    "scripts/test_limits.py",
    "scripts/test_number_precision.py",
    "scripts/test_runtimes.py",
    "scripts/test_values.py",
    "search/test_embedding_models.py",
    "search/test_index.py",
    "search/test_ranking.py",
    "server",
    "swarm",
    "trust/test_project_moves.py",
    "upstream",
    "web",
)


def is_slow_path(path):
    return any(path.is_relative_to(TESTS_DIRECTORY / slow_path) for slow_path in SLOW_PATHS)


def mark_slow_tests(items):
    slow_files = set(filter(is_slow_path, {item.path for item in items}))
    for item in items:
        if item.path in slow_files or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
