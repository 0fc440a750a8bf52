"""Elections on made-up models, where the best choices are known."""

from tilewright.compiler.passes.choices import exact_choice
from tilewright.tuner.plan.algorithms import Election
from tilewright.tuner.plan.lineup import TimedLaunch, Timing


def elect(sites, launches, most=8):
    """`launches` maps switches to (kernel, nodes, seconds) for each launch, or to None if the build fails."""

    def timing(found):
        calls = tuple(TimedLaunch(kernel, frozenset(nodes)) for kernel, nodes, _ in found)
        return Timing((sum(seconds for *_, seconds in found),), calls, tuple((seconds,) for *_, seconds in found))

    election, builds = Election({site: exact_choice(site, "", ("old", "new"), tuple(site)) for site in sites}), 0
    while builds < most and (switches := election.next_switches()):
        builds += 1
        if (found := launches(switches)) is None:
            election.disqualify(switches)
        else:
            election.judge(switches, timing(launches({})), timing(found))
    return election.result(), builds


def test_sites_that_do_not_meet_are_decided_in_one_build():
    def launches(switches):
        split = [("in", "a", 1), ("core", "a", 1), ("out", "a", 1)] if "a" in switches else [("a", "a", 4)]
        return [*split, ("rest", "x", 50), ("b2", "b", 5) if "b" in switches else ("b", "b", 4)]

    assert elect("ab", launches) == ({"a": "new", "b": "old"}, 1)


def test_a_merged_launch_is_compared_with_all_that_it_replaces():
    def launches(switches):
        merged = [("ax", "ax", 7)] if "a" in switches else [("a", "a", 4), ("x", "x", 4)]
        return merged + ([("b2", "b", 1), ("y", "y", 4)] if "b" in switches else [("by", "by", 4)])

    assert elect("ab", launches)[0] == {"a": "new", "b": "old"}


def test_a_gain_does_not_carry_its_neighbours_loss():
    def launches(switches):
        return [(str(sorted(switches)), "ab", 10 - 4 * ("a" in switches) + ("b" in switches))]

    assert elect("ab", launches)[0] == {"a": "new", "b": "old"}


def test_sites_that_gain_only_together_are_switched_together():
    def launches(switches):
        return [(str(sorted(switches)), "ab", (10, 11, 7)[len(switches)])]

    assert elect("ab", launches)[0] == {"a": "new", "b": "new"}


def test_a_cost_that_falls_on_a_neighbour_counts():
    def launches(switches):
        first = [("a2", "a", 3), ("x2", "x", 6)] if "a" in switches else [("a", "a", 4), ("x", "x", 4)]
        return [*first, ("y", "y", 1), ("z", "z", 1), ("b2", "b", 3) if "b" in switches else ("b", "b", 4)]

    assert elect("ab", launches)[0] == {"a": "old", "b": "new"}


def test_an_option_that_fails_takes_no_other_with_it():
    def launches(switches):
        return None if "b" in switches else [(s + "2", s, 1) if s in switches else (s, s, 2) for s in "abcd"]

    assert elect("abcd", launches)[0] == {"a": "new", "b": "old", "c": "new", "d": "new"}


def test_a_site_whose_option_never_ran_stays_open():
    assert elect("a", lambda _: [("a", "a", 1)], most=0)[0] == {}
