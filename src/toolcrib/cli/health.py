"""`toolcrib check`, `log` and `doctor`."""

import click
import msgspec

from toolcrib.cli.command import with_crib
from toolcrib.crib import AsyncCrib
from toolcrib.execution.run_log import RunRecord
from toolcrib.formatting import format_count, truncate_text
from toolcrib.toolbox.calls import Reply, stringify_value

_MAX_LOG_DETAIL_LENGTH = 120


@click.command()
@click.argument("item_ids", nargs=-1, metavar="[ID]...")
@with_crib
async def check(crib: AsyncCrib, item_ids: tuple[str, ...]) -> Reply:
    """With no ID, it checks every item of the project. It fails if any item does."""
    reports = await crib.container.item_checker.check_items(item_ids, crib.caller)
    failures = [report for report in reports if not report["ok"]]
    lines = [f"{report['id']}: {report['code']}: {report['error']}\n  hint: {report['hint']}" for report in failures]
    lines += [f"{report['id']}: warning: {warning}" for report in reports for warning in report.get("warnings", ())]
    items = format_count(len(reports), "item")
    examples = format_count(sum(report.get("examples", 0) for report in reports), "example")
    lines.append(f"Checked {items} and {examples}: {len(failures)} failed")
    return Reply(ok=not failures, items=reports).with_text("\n".join(lines))


@click.command()
@click.argument("tool", required=False)
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True)
@click.option("--failed", is_flag=True, help="Only failures and refusals.")
@with_crib
async def log(crib: AsyncCrib, tool: str | None, limit: int, failed: bool) -> Reply:
    """It shows the runs of this project, or of one TOOL in it."""
    runs = crib.container.run_log.list_recent_runs(limit, tool=tool, failed=failed)
    return Reply(runs=msgspec.to_builtins(runs)).with_text("\n".join(map(_format_run, reversed(runs))))


@click.command()
@with_crib
async def doctor(crib: AsyncCrib) -> Reply:
    """It tests the sandbox and each connected client's entry, and fails if it finds a problem."""
    sections = await crib.container.run_health_checks()
    lines = []
    for name, section in sections.items():
        lines.append(name)
        for key, value in section.items():
            if key not in ("warnings", "problems") and value not in (None, "", [], {}):
                lines.append(f"  {key}: {_format_section_value(value)}")
        lines += [f"  warning: {warning}" for warning in section.get("warnings", ())]
        lines += [f"  problem: {problem}".replace("\n", "\n  ") for problem in section.get("problems", ())]
    is_healthy = not any(section.get("problems") for section in sections.values())
    return Reply(sections, ok=is_healthy).with_text("\n".join(lines))


def _format_section_value(value: object) -> str:
    if isinstance(value, dict):
        return "".join(f"\n    {key}: {stringify_value(member)}" for key, member in value.items())
    return stringify_value(value)


def _format_run(run: RunRecord) -> str:
    detail = truncate_text(" ".join(f"{run.arguments} -> {run.detail}".split()), _MAX_LOG_DETAIL_LENGTH)
    caller_name = run.agent or run.via
    return f"{run.time}  {run.outcome:<9} {run.ms:>8.1f} ms  {caller_name:<7} {run.tool} {detail}"
