"""The kinds of target that a case can set."""

from benchmarks.case import Figure, Result, Target
from benchmarks.contenders import CHAINS, DRAWS


def ess_rate(result: Result) -> float | None:
    """ESS per second of the first fit. A stopped sampler is credited with independent draws."""
    if result.first is None:
        return CHAINS * DRAWS / result.stopped_at if result.stopped_at else None
    return None if result.ess is None else result.ess / result.first


def _over_best_peer(rate: float, peers: list[tuple[float | None, Result]]) -> Figure | None:
    known = [(peer_rate, peer.first is None) for peer_rate, peer in peers if peer_rate]
    if not known or len(known) < len(peers):  # A peer that failed might have been the best.
        return None
    best, was_stopped = max(known)
    return Figure(rate / best, was_stopped)


def ess_ratio(at_least: float) -> Target:
    def figure(ours: Result, peers: list[Result]) -> Figure | None:
        if not (ours.ess and ours.first):
            return None
        return _over_best_peer(ours.ess / ours.first, [(ess_rate(peer), peer) for peer in peers])

    return Target("ESS/s ÷ the best peer's", figure, at_least)


def speed_ratio(at_least: float | None = None) -> Target:
    def rate(result: Result) -> float | None:
        seconds = result.first or result.stopped_at
        return 1 / seconds if seconds else None

    def figure(ours: Result, peers: list[Result]) -> Figure | None:
        if not ours.first:
            return None
        return _over_best_peer(1 / ours.first, [(rate(peer), peer) for peer in peers])

    return Target("the faster peer's time ÷ probreg's", figure, at_least)


def cost_ratio(at_most: float | None = None) -> Target:
    def figure(ours: Result, peers: list[Result]) -> Figure | None:
        plain = peers[0].first if peers else None
        return Figure(ours.first / plain) if ours.first and plain else None

    return Target("probreg's time ÷ the simpler job's", figure, at_most=at_most)


def extra_memory_ratio(at_most: float) -> Target:
    def figure(ours: Result, _: list[Result]) -> Figure | None:
        if ours.extra_memory is None or not ours.table_size:
            return None
        return Figure(ours.extra_memory / ours.table_size)

    return Target("extra memory ÷ the table's size", figure, at_most=at_most)


def ceiling(label: str, field: str, at_most: float) -> Target:
    def figure(ours: Result, _: list[Result]) -> Figure | None:
        value = getattr(ours, field)
        return None if value is None else Figure(value)

    return Target(label, figure, at_most=at_most)
