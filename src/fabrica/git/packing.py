"""Fitting a change into a number of requests of a given size."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fabrica.git.changes import Change, folded

BUDGET_CHARS = 100_000  # of diff, in one request
LEAST_BUDGET = 500
_CHARS_PER_TOKEN = 2  # a diff is dense, and small models have small vocabularies
_ANSWER_TOKENS = 4000  # room for the answer and its repair
GENERATED_CHARS = 2000  # enough to see what kind of change it is
_GENERATED = re.compile(
    r"(?:\.lock|\.lockfile|[.-]lock\.(?:json|ya?ml|hcl)|\.min\.(?:js|css)|\.(?:js|css)\.map"
    r"|(?:^|/)(?:go\.sum|npm-shrinkwrap\.json|Package\.resolved|pylock\.toml))\Z"
)
Row = Change | str  # a file, or a line that stands for a folder


@dataclass(frozen=True)
class Packing:
    batches: list[str]
    files: list[list[str]]  # the names in each batch
    clipped: list[str]  # the names of the files that are not there in full


def room(context_window: int, spent: int) -> int:
    """The characters of diff that one request can hold, beside `spent` characters of prose."""
    return (context_window - min(_ANSWER_TOKENS, context_window // 4)) * _CHARS_PER_TOKEN - spent * 2 // 3


def pack(changes: Sequence[Change], budget: int, max_batches: int) -> Packing:
    """Files stay in path order, so that related ones meet. If they do not fit, the largest are cut to one size."""
    if sum(len(each.entry) + each.size + 2 for each in changes) <= budget:
        return _packing(changes, [[(each, each.size) for each in changes]])
    rows = folded(changes, budget * max_batches // 2)
    costs = [len(row if isinstance(row, str) else row.entry) + 2 for row in rows]
    sizes = [0 if isinstance(row, str) else _useful_size(row) for row in rows]

    def batches_at(share: int) -> list[list[tuple[Row, int]]]:
        batches: list[list[tuple[Row, int]]] = []
        left = 0
        for row, cost, size in zip(rows, costs, sizes, strict=True):
            allowed = max(0, min(size, share, budget - cost))
            if cost + allowed > left:
                batches.append([])
                left = budget
            batches[-1].append((row, allowed))
            left -= cost + allowed
        return batches

    too_much = bisect_left(range(budget + 1), True, key=lambda share: len(batches_at(share)) > max_batches)
    return _packing(changes, batches_at(max(0, too_much - 1))[:max_batches])


def whole_ones(changes: Sequence[Change], budget: int, max_batches: int) -> list[Change]:
    """As many of `changes` as `pack` can fit without cutting any: tracked files first, and the smallest first."""
    file_sizes: Counter[str] = Counter()
    for each in changes:
        file_sizes[each.path] += each.size
    costs = [len(each.entry) + each.size + 2 for each in changes]
    order = sorted(range(len(changes)), key=lambda at: (changes[at].is_untracked, file_sizes[changes[at].path]))

    def is_too_many(count: int) -> bool:
        batches = left = 0
        for at in sorted(order[:count]):
            if costs[at] > left:
                batches += 1
                left = budget
            left -= costs[at]
        return batches > max_batches

    count = bisect_left(range(len(changes) + 1), True, key=is_too_many) - 1
    return [changes[at] for at in sorted(order[:count])]


def one_per_file(changes: Sequence[Change], budget: int) -> Packing:
    return _packing(changes, [[(each, budget - len(each.entry) - 2)] for each in changes])


def is_generated(path: str) -> bool:
    """A lockfile, a minified file or a source map."""
    return bool(_GENERATED.search(path))


def _useful_size(change: Change) -> int:
    return min(change.size, GENERATED_CHARS) if is_generated(change.path) else change.size


def _packing(changes: Sequence[Change], batches: Sequence[Sequence[tuple[Row, int]]]) -> Packing:
    texts = [
        "\n".join(f"{row}\n" if isinstance(row, str) else f"{row.entry}\n{row.excerpt(limit)}" for row, limit in batch)
        for batch in batches
    ]
    files = [[row.name for row, _ in batch if isinstance(row, Change)] for batch in batches]
    allowed = {id(row): limit for batch in batches for row, limit in batch}  # the pieces of a file share its path
    clipped = [each.name for each in changes if each.clipped or each.size > allowed.get(id(each), 0)]
    return Packing(texts, files, clipped)
