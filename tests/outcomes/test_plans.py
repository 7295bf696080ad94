"""The default seeds cover what the generator can make. Nothing is run."""

import collections

import pytest
from kinds import KINDS
from plan import LAYOUTS, generate
from settings import DEFAULT_SEEDS, parse_seeds

PLANS = [generate(seed) for seed in parse_seeds(DEFAULT_SEEDS)]


def plans_for(runner):
    return [plan for plan in PLANS if plan.runner == runner]


@pytest.mark.parametrize("runner", KINDS)
def test_each_kind_is_in_several_suites(runner):
    suites = collections.Counter()
    for plan in plans_for(runner):
        suites.update({case.kind for case in plan.cases})
    assert [kind.__name__ for kind in KINDS[runner] if suites[kind.__name__] < 3] == []


@pytest.mark.parametrize(("runner", "workers"), [("pytest", {1, 2, 3, 4}), ("ctest", {2, 3, 4, 5})])
def test_each_kind_of_machine_is_used(runner, workers):
    plans = plans_for(runner)
    assert {plan.workers for plan in plans} == workers
    assert {tuple(plan.cards) for plan in plans} == set(map(tuple, LAYOUTS))
    assert {bool(plan.free_lag) for plan in plans} == {False, True}
    assert {len(plan.spikes) for plan in plans} == {0, 1, 2}


def test_a_seed_gives_the_same_plan_again():
    assert [generate(plan.seed) for plan in PLANS] == PLANS


def test_the_generated_python_is_valid():
    for plan in PLANS:
        for name, text in plan.files.items():
            if name.endswith(".py"):
                compile(text, f"seed-{plan.seed}/{name}", "exec")
