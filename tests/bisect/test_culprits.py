"""Whole searches against arbitrary faults, with a test that is a table of mixtures."""

import random
from contextlib import nullcontext, suppress
from itertools import product
from types import SimpleNamespace

from envspec.bisect import culprits
from envspec.bisect.mixtures import PYTHON, End, Ends, Value, package, texts_of
from envspec.bisect.trials import Inconclusive, Result, Trials
from envspec.diff.change import Rank
from envspec.model import Stack
from envspec.subjects.subject import Subject


class ReleasesBetween:
    """Each package has release 2 between GOOD's 1 and BAD's 3."""

    between = ("2",)

    def __init__(self, name, members, bad, ends, resolver):
        self.mixture_with = lambda version, scratch: {**bad, package(name): Value(version)}
        self.has_one_without_wheel = lambda one, other: False


def search(is_bad, names, folder, monkeypatch):
    def end(version):
        mixture = {PYTHON: Value("3"), **{package(name): Value(version) for name in names}}
        return End(Subject(version, "lock", Stack()), mixture, {})

    def test(mixture, place):
        return Result("bad" if is_bad(texts_of("package", mixture)) else "good")

    monkeypatch.setattr(culprits, "Releases", ReleasesBetween)
    monkeypatch.setattr("envspec.bisect.trials.write_atomically", lambda path, text: None)
    ends = Ends(end("1"), end("3"))
    workshop = SimpleNamespace(ends=ends, assemble=nullcontext, resolver_for=str)
    trials = Trials(workshop, test, folder, lambda line: None)
    found = culprits.Search(workshop, dict.fromkeys(ends.changes, Rank.PACKAGE), trials, folder)
    with suppress(Inconclusive):
        found.run()
    return found


def test_a_fault_that_only_a_mixture_has_is_not_a_cause(tmp_path, monkeypatch):
    found = search(
        lambda has: has["c"] + has["d"] == "31" or has["f"] == "3", "abcdef", tmp_path, monkeypatch
    )
    assert [culprit.parts for cause in found.causes for culprit in cause] == [[package("f")]]


def test_whatever_the_fault_the_culprit_is_bad_and_the_pins_are_good(tmp_path, monkeypatch):
    draws, answered = random.Random(0), 0
    for _ in range(150):
        table = {versions: draws.random() < 0.4 for versions in product("123", repeat=3)}
        table |= {tuple("111"): False, tuple("333"): True}

        def is_bad(has, table=table):
            return table[has["a"], has["b"], has["c"]]

        found = search(is_bad, "abc", tmp_path, monkeypatch)
        answered += bool(found.causes)
        assert is_bad(texts_of("package", found.cured)) == (not found.causes)
        assert all(is_bad(texts_of("package", cause[-1].first_bad)) for cause in found.causes)
    assert answered > 140
