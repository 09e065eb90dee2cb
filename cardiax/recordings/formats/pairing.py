"""Assignment of a time column, a current or a marker to each signal, where a file has several."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from cardiax.recordings.formats.channels import Block, Channel

type Pairs = dict[Channel, Channel]
type ScopeGetter = Callable[[Channel], Hashable]


def group_channels(
    channels: Iterable[Channel], get_key: Callable[[Channel], Hashable]
) -> dict[Hashable, list[Channel]]:
    """Group channels by a key, in order of first appearance.

    Args:
        channels: The channels.
        get_key: Returns the key of a channel.
    """
    groups = defaultdict(list)
    for channel in channels:
        groups[get_key(channel)].append(channel)
    return dict(groups)


def pair_channels(
    block: Block,
    signals: list[Channel],
    partners: list[Channel],
    *,
    get_scope: ScopeGetter = lambda channel: channel.container,
    by_position: bool = True,
) -> Pairs:
    """Find the partner of each signal. Among several, names decide, then order, then position.

    Args:
        block: The block that holds all the channels.
        signals: The channels that need a partner, in the order of `block`.
        partners: The channels of one role, in the order of `block`.
        get_scope: Returns the part of the file to which a channel belongs.
        by_position: Whether position may decide. If not, such a signal gets no partner.
    """
    if not signals or not partners:
        return {}
    indices = block.indices
    partners_follow = all(indices[signals[end]] < indices[partners[end]] for end in (0, -1))
    pairs: Pairs = {}
    for family in group_channels(signals, lambda channel: channel.stem).values():
        for members, pool in _find_pools(family, partners, get_scope):
            matched = _pair_by_name(members, pool) or _pair_by_order(members, pool, indices)
            if by_position and not matched:
                matched = _pair_by_position(members, pool, indices, partners_follow)
            pairs |= matched
    return pairs


def _find_pools(
    family: list[Channel], partners: list[Channel], get_scope: ScopeGetter
) -> Iterator[tuple[list[Channel], list[Channel]]]:
    """Yield each subset of a family, and the partners of its length that it can choose from.

    Those are the partners in its own scope, or else those in scopes without a member of the family.

    Args:
        family: Signals with one stem.
        partners, get_scope: As in `pair_channels`.
    """
    scopes = set(map(get_scope, family))
    partners_by_length = group_channels(partners, lambda channel: channel.values.size)
    for length, members in group_channels(family, lambda channel: channel.values.size).items():
        candidates = partners_by_length.get(length, [])
        pools = group_channels(candidates, get_scope)
        for scope, scope_members in group_channels(members, get_scope).items():
            if scope in pools:
                yield scope_members, pools[scope]
        unpaired = [member for member in members if get_scope(member) not in pools]
        shared = [partner for partner in candidates if get_scope(partner) not in scopes]
        if unpaired and shared:
            yield unpaired, shared


def _pair_by_name(signals: list[Channel], pool: list[Channel]) -> Pairs:
    """Match "v2" to "t2" and "v_drug" to "t_drug", provided that every signal has one match."""
    word_sets = [partner.words for partner in pool]
    distinctive = frozenset.union(*word_sets) - frozenset.intersection(*word_sets)
    partners_by_words = group_channels(pool, lambda partner: partner.words & distinctive)
    partners_by_words.pop(frozenset(), None)
    pairs = {}
    for signal in signals:
        matches = partners_by_words.get(signal.words & distinctive, [])
        if len(matches) != 1:
            return {}
        pairs[signal] = matches[0]
    return pairs


def _pair_by_order(
    signals: list[Channel], pool: list[Channel], indices: dict[Channel, int]
) -> Pairs:
    """Match a single partner to all signals, or as many partners of one stem to one each."""
    if len(pool) == 1:
        return dict.fromkeys(signals, pool[0])
    if len(pool) != len(signals) or len({partner.stem for partner in pool}) > 1:
        return {}
    # The signals alternate with the partners, or all precede them, or all follow them.
    counts = {_count_preceding(pool, signal, indices) for signal in signals}
    is_parallel = len(counts) == len(pool) or counts in ({0}, {len(pool)})
    return dict(zip(signals, pool, strict=True)) if is_parallel else {}


def _pair_by_position(
    signals: list[Channel], pool: list[Channel], indices: dict[Channel, int], partners_follow: bool
) -> Pairs:
    """Match each signal to the nearest partner before it. Of adjacent ones, the first counts.

    Args:
        signals, pool: The channels to match.
        indices: The index of each channel in its block.
        partners_follow: Whether to take the nearest partner after each signal instead.
    """
    pool_indices = {indices[partner] for partner in pool}
    leaders = [partner for partner in pool if indices[partner] - 1 not in pool_indices]
    pairs = {}
    for signal in signals:
        preceding_count = _count_preceding(leaders, signal, indices)
        index = preceding_count if partners_follow else preceding_count - 1
        pairs[signal] = leaders[min(max(index, 0), len(leaders) - 1)]
    return pairs


def _count_preceding(pool: list[Channel], signal: Channel, indices: dict[Channel, int]) -> int:
    return bisect.bisect(pool, indices[signal], key=indices.__getitem__)
