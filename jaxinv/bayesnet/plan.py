"""The tree of buckets that an elimination fills, worked out before any table is touched."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .ordering import HOPELESS_ENTRIES, elimination_order
from .variable import Variables


class Bucket(NamedTuple):
    """One step: multiply `tables` by the messages received, and sum out `eliminated`."""

    eliminated: tuple[str, ...]
    separator: tuple[str, ...]  # what the message that it sends depends on
    tables: tuple[str, ...]  # the variables whose tables it holds
    shape: tuple[int, ...]  # of the product, along `eliminated + separator`
    receiver: int  # the bucket that gets its message; the last bucket names itself

    @property
    def size(self) -> int:
        """The number of entries in the product."""
        return math.prod(self.shape)

    def broadcast_shape(self, scope: Collection[str]) -> tuple[int, ...]:
        """The shape that lines up a table over `scope` with the product; cases come last."""
        axes = zip(self.eliminated + self.separator, self.shape, strict=True)
        return (*[size if name in scope else 1 for name, size in axes], -1)


@dataclass(frozen=True, eq=False)
class Plan:
    """Buckets in the order of work. The last holds the queried variables, and sums to P(e)."""

    buckets: tuple[Bucket, ...]
    sliced: frozenset[str]  # known variables, which are cut out of the tables beforehand

    @property
    def order(self) -> tuple[str, ...]:
        """The variables summed out on the way to the last bucket."""
        return tuple(name for bucket in self.buckets[:-1] for name in bucket.eliminated)

    @property
    def largest_table(self) -> int:
        """The number of entries in the largest product."""
        return max(bucket.size for bucket in self.buckets)

    @cached_property
    def entries(self) -> int:
        """The number of entries in all products; time and memory are proportional to it."""
        return sum(bucket.size for bucket in self.buckets)

    @cached_property
    def homes(self) -> dict[str, int]:
        """The bucket that sums out each variable."""
        return {name: i for i, bucket in enumerate(self.buckets) for name in bucket.eliminated}

    @cached_property
    def message_shapes(self) -> list[tuple[int, ...]]:
        """The shape of each bucket's message within its receiver."""
        return [self.buckets[b.receiver].broadcast_shape(b.separator) for b in self.buckets]

    def require_memory(self, bytes_per_entry: int, limit: float) -> None:
        """Refuse the plan if it needs more than `limit` bytes."""
        if self.entries > HOPELESS_ENTRIES:
            raise ValueError(
                f"exact inference needs tables of over {HOPELESS_ENTRIES:.0e} entries, too many "
                "for memory; ask about fewer variables, observe more, or give another order"
            )
        if (needed := self.entries * bytes_per_entry) > limit:
            raise ValueError(
                f"exact inference needs {needed / 2**30:.3g} GiB of memory (the largest table has "
                f"{self.largest_table:,} entries), above the limit of {limit / 2**30:.3g} GiB; ask "
                "about fewer variables, observe more, or raise the network's memory_limit"
            )

    def __str__(self) -> str:
        rows = [("bucket", "tables of", "message on", "entries")]
        for bucket in self.buckets:
            parts = (bucket.eliminated, bucket.tables, bucket.separator)
            eliminated, tables, separator = (", ".join(names) or "-" for names in parts)
            size = f"{bucket.size:,}" if bucket.size <= HOPELESS_ENTRIES else "too many"
            rows.append((eliminated, tables, separator, size))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def make_plan(
    variables: Variables,
    relevant: Collection[str],
    known: Collection[str],
    *,
    kept: Sequence[str] = (),
    first: Sequence[str] = (),
    merge_up_to: int = 0,
) -> Plan:
    """Plan to multiply the `relevant` variables' tables and sum out all but `kept`.

    A bucket takes over those that send to it while its product stays within `merge_up_to`
    entries: on small tables the number of steps costs more than their size.
    """
    sizes = {name: len(variables[name].states) for name in relevant}
    sliced = frozenset(name for name in relevant if name in known or sizes[name] == 1) - set(kept)
    scopes = {name: [n for n in variables[name].family if n not in sliced] for name in relevant}
    order = elimination_order(scopes.values(), sizes, kept, first)
    last = [*kept, *sorted(sizes.keys() - sliced - {*order, *kept})]  # more only if hopeless
    position = {name: i for i, name in enumerate([*order, *last])}
    steps = [_Step([name], {name}, [], []) for name in order]
    steps.append(_Step(last, set(last), [], []))

    def deliver(scope: Collection[str]) -> _Step:
        step = steps[min([len(order), *map(position.__getitem__, scope)])]
        step.scope.update(scope)
        return step

    for name, scope in scopes.items():
        deliver(scope).tables.append(name)
    for step in steps:
        size = math.prod(map(sizes.__getitem__, step.scope))
        senders, step.senders = step.senders, []
        for sender in senders:
            merged_size = size * math.prod(map(sizes.__getitem__, sender.eliminated))
            if merged_size <= merge_up_to:
                size = merged_size
                step.take_over(sender)
            else:
                step.senders.append(sender)
        if step is not steps[-1]:
            deliver(step.scope.difference(step.eliminated)).senders.append(step)

    steps = [step for step in steps if not step.taken_over]
    receivers = {sender: i for i, step in enumerate(steps) for sender in step.senders}
    buckets = []
    for i, step in enumerate(steps):
        # With every table's axes in elimination order, no message needs transposing.
        axes, own = tuple(sorted(step.scope, key=position.__getitem__)), len(step.eliminated)
        shape = tuple(map(sizes.__getitem__, axes))
        buckets.append(
            Bucket(axes[:own], axes[own:], tuple(step.tables), shape, receivers.get(step, i))
        )
    return Plan(tuple(buckets), sliced)


@dataclass(eq=False, slots=True)
class _Step:
    """A bucket under construction."""

    eliminated: list[str]
    scope: set[str]
    tables: list[str]
    senders: list["_Step"]
    taken_over: bool = False

    def take_over(self, other: "_Step") -> None:
        self.eliminated += other.eliminated
        self.scope |= other.scope
        self.tables += other.tables
        self.senders += other.senders
        other.taken_over = True
