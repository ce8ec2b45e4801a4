"""The search alone, against tests that are plain functions of a mixture."""

from itertools import permutations

import pytest

from envspec.bisect.groups import Tie, make_groups
from envspec.bisect.mixtures import package
from envspec.bisect.search import bisect, find_cause

PARTS = [package(f"p{number}") for number in range(30)]


def search(outcome_of, parts=PARTS, ties=(), suspect=None):
    """The cause, its parts, and the mixtures that were tried for it."""
    tried = {frozenset(): "good", frozenset(parts): "bad"}

    def trial(changes, expect=None):
        return tried.setdefault(changes, outcome_of(changes))

    groups = make_groups(parts, ties)
    cause = find_cause(groups, trial, suspect=suspect and next(g for g in groups if suspect in g.members))
    return cause, {part for group in cause.groups for part in group.members}, list(tried)[2:]


def bad_with(*parts):
    return lambda changes: "bad" if changes >= set(parts) else "good"


@pytest.mark.parametrize("culprit", PARTS)
def test_one_cause_among_thirty_is_seen_alone_within_six_trials(culprit):
    cause, found, tried = search(bad_with(culprit))
    assert (found, cause.changes, cause.is_among) == ({culprit}, {culprit}, False)
    assert len(tried) <= 6


def test_the_suspect_is_tried_first_and_alone():
    assert search(bad_with(PARTS[0]), suspect=PARTS[0])[2] == [{PARTS[0]}]
    _, found, tried = search(bad_with(PARTS[17]), suspect=PARTS[0])
    assert (found, tried[0]) == ({PARTS[17]}, {PARTS[0]})


def test_every_pair_that_is_harmful_only_together_is_found():
    for pair in permutations(PARTS, 2):
        cause, found, tried = search(bad_with(*pair))
        assert (found, cause.changes, cause.is_among) == (set(pair), set(pair), False)
        assert len(tried) <= 13


def test_three_that_are_harmful_only_together_are_found():
    assert search(bad_with(*PARTS[3::12]))[1] == set(PARTS[3::12])


def test_a_change_that_cannot_be_tried_without_another_hides_no_cause():
    parts = PARTS[:9]
    for culprit, lonely, missed in [*permutations(parts, 3), *((a, a, b) for a, b in permutations(parts, 2))]:

        def outcome_of(changes, culprit=culprit, lonely=lonely, missed=missed):
            return "skip" if lonely in changes and missed not in changes else bad_with(culprit)(changes)

        cause, found, _ = search(outcome_of, parts)
        assert (found, cause.is_among) == ({culprit}, False), (culprit, lonely, missed)


def test_skips_never_name_an_innocent_change():
    both = set(PARTS[4:6])
    cause, found, _ = search(lambda changes: ["good", "skip", "bad"][len(changes & both)])
    assert (found, cause.is_among) == (both, True)
    cause, found, _ = search(lambda changes: "skip")
    assert (found, cause.is_among) == (set(PARTS), True)


def test_changes_that_need_each_other_are_one_group_and_no_trial_breaks_a_tie():
    a, b, c, d = PARTS[2], PARTS[11], PARTS[20], PARTS[29]
    ties = [Tie(a, b, True), Tie(b, a, True), Tie(a, d, True), Tie(c, a, True)]
    for culprit, group in {a: {a, b}, b: {a, b}, c: {c}, d: {d}}.items():
        _, found, tried = search(bad_with(culprit), ties=ties)
        assert found == group
        assert all(tie.needs in changes for changes in tried for tie in ties if tie.part in changes)


def test_bisection_goes_round_skips_and_gives_up_on_many():
    def outcome_at(position):
        return "skip" if 8 <= position <= 11 else ["good", "bad"][position >= 14]

    assert bisect(outcome_at, 0, 20) == (13, 14)
    tried = []
    assert bisect(lambda position: tried.append(position) or "skip", 0, 300) == (0, 300)
    assert len(tried) == 6
