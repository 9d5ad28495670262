"""Computes each persona's bid for a task. The same task, personas and statistics always produce the same bids.

A bid is a cost, so the lowest wins. It rises with a poor fit, with open tasks (the load) and with past failures.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

_MAX_FIT_COST = 100
# Personas have different tools, so load and past failures may only decide between personas that fit about equally.
_MAX_LOAD_COST = 2
_MAX_FAILURE_COST = 2
# A persona with this many open tasks has half of the maximum load cost.
_HALF_LOAD_TASK_COUNT = 2


class PersonaFit(NamedTuple):
    """How well a task suits one persona. A higher `score` is better."""

    score: float
    reason: str


class PersonaStats(msgspec.Struct):
    """The counts of a persona's tasks on one board."""

    open: int = 0
    completed: int = 0
    failed: int = 0


class OutcomeCounts(msgspec.Struct, frozen=True):
    completed: int
    failed: int


class Bid(msgspec.Struct, frozen=True):
    persona_id: str
    cost: float = msgspec.field(name="bid")
    fit_score: float = msgspec.field(name="fit")
    open_task_count: int = msgspec.field(name="load")
    outcomes: OutcomeCounts = msgspec.field(name="record")
    reason: str


def compute_bids(fits: Mapping[str, PersonaFit], stats: Mapping[str, PersonaStats]) -> list[Bid]:
    """Return one bid for each persona id in `fits`, sorted by cost and then by persona id. The first one wins."""
    best_score = max(fit.score for fit in fits.values())
    bids = [
        _compute_bid(persona_id, fit, best_score, stats.get(persona_id, PersonaStats()))
        for persona_id, fit in fits.items()
    ]
    return sorted(bids, key=lambda bid: (bid.cost, bid.persona_id))


def _compute_bid(persona_id: str, fit: PersonaFit, best_score: float, stats: PersonaStats) -> Bid:
    relative_fit = fit.score / best_score if best_score else 0
    fit_cost = _MAX_FIT_COST * (1 - relative_fit)
    load_cost = _MAX_LOAD_COST * stats.open / (stats.open + _HALF_LOAD_TASK_COUNT)
    # Laplace smoothing gives a persona with no history a failure rate of one half.
    failure_cost = _MAX_FAILURE_COST * (stats.failed + 1) / (stats.completed + stats.failed + 2)
    history = f"{stats.open} open; {stats.completed} completed, {stats.failed} failed"
    return Bid(
        persona_id=persona_id,
        cost=round(fit_cost + load_cost + failure_cost, 2),
        fit_score=fit.score,
        open_task_count=stats.open,
        outcomes=OutcomeCounts(stats.completed, stats.failed),
        reason=f"fit {fit.score:.2f}, {fit.reason}; {history}",
    )
