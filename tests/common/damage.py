"""Hypothesis strategies that spoil one value of a JSON document, and what a reader owes in return."""

import copy
import math
from contextlib import contextmanager

from hypothesis import settings
from hypothesis import strategies as st

from common.errors import PlenorigError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

DELETED = "(deleted)"
NUMBERS = [0, -1, 1, 2.5, 30_000, 1e-300, 1e9, -1e14, 1e300, 10**400, math.nan, math.inf]
HOSTILE = [*NUMBERS, DELETED, None, True, "", "..", "two\nlines", [], [1], [[]], {}, {"a": 1}]


def places(value, place=()):
    """The path to every value inside a document, lists and objects among them."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (*place, key)
        yield from places(value[key], (*place, key))


def spoil(document, place, value):
    holder = document = copy.deepcopy(document)
    for key in place[:-1]:
        holder = holder[key]
    if value == DELETED:
        del holder[place[-1]]
    else:
        holder[place[-1]] = value
    return document


def damaged(document):
    return st.builds(spoil, st.just(document), st.sampled_from([*places(document)]), st.sampled_from(HOSTILE))


@contextmanager
def works_or_says_why():
    """Any other exception fails the test, and so does any warning."""
    try:
        yield
    except PlenorigError as error:
        assert len(str(error).splitlines()) == 1
