"""Sort session names chronologically: numbers, dates, months, weekdays or times of day."""

import re
from collections.abc import Iterable
from typing import Any

from speakerlab.corpus.takes import make_natural_sort_key

_SEQUENCES = (
    "january february march april may june july august september october november december",
    "monday tuesday wednesday thursday friday saturday sunday",
    "morning noon afternoon evening night",
    "first second third fourth fifth sixth",
    "train enrollment enrolment development evaluation test",
)
_ORDINALS = {
    word[:length]: ordinal
    for sequence in _SEQUENCES
    for ordinal, word in enumerate(sequence.split(), 1)
    for length in (3, 4, 5, 6, len(word))
}
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_YEAR_LAST = re.compile(r"(?<!\d)(\d\d?)[-./_](\d\d?)[-./_](\d{4}|(?<=/)\d\d)(?!\d)")

type Session = tuple[str, ...]  # the values of the fields that identify a session


def rank_sessions(sessions: Iterable[Session]) -> tuple[dict[Session, int], tuple[str, ...]]:
    """Return each session's chronological rank from 1, and a note that lists the order. A single session has rank 0.

    A date that ends with its year is parsed day first, unless any date has a second field above 12.

    >>> rank_sessions([("june",), ("may",)])
    ({('may',): 1, ('june',): 2}, ('Sessions are taken in this order: may, june.',))
    """
    distinct = set(sessions)
    if len(distinct) < 2:
        return dict.fromkeys(distinct, 0), ()
    month_first = any(int(date[2]) > 12 for session in distinct for date in _YEAR_LAST.finditer(" ".join(session)))
    iso_date = r"\3-\1-\2" if month_first else r"\3-\2-\1"
    order = sorted(distinct, key=lambda names: ([_make_time_key(_YEAR_LAST.sub(iso_date, n)) for n in names], names))
    text = ", ".join("/".join(session) for session in order[:12]) + ", ..." * (len(order) > 12)
    return {session: rank for rank, session in enumerate(order, 1)}, (f"Sessions are taken in this order: {text}.",)


def _make_time_key(name: str) -> tuple[Any, ...]:
    """Return a sort key. A name with a word of `_SEQUENCES` sorts by year, then by that word, then by its numbers."""
    ordinals = [_ORDINALS[word] for word in re.findall(r"[^\W\d_]+", name.casefold()) if word in _ORDINALS]
    if not ordinals:
        return [], [], make_natural_sort_key(name)
    return _YEAR.findall(name), ordinals, make_natural_sort_key(" ".join(re.findall(r"\d+", name)))
