"""Tests whose cards ctest chooses, through RESOURCE_GROUPS."""

import json

import pytest
from ctest_trees import Tree, current_only, tree, verdicts, version  # noqa: F401
from machine import GIB, Card
from rig import wait_for

# ruff: noqa: F811
pytestmark = pytest.mark.native


def with_resources(rig, version, ids, script):
    """A test for each id. ctest gives each a card, which its script finds in $card."""
    cards = [{"id": name} for name in ids]
    rig.write(
        "cards.json", json.dumps({"version": {"major": 1, "minor": 0}, "local": [{"cards": cards}]})
    )
    rig.write("test.sh", f"card=$(echo $CTEST_RESOURCE_GROUP_0_CARDS | cut -c4); {script}")
    return Tree(rig, version).write_tests(f"""
        set(CTEST_RESOURCE_SPEC_FILE {rig.work}/cards.json)
        foreach(name {" ".join(ids)})
          add_test(t${{name}} sh {rig.work}/test.sh)
          set_tests_properties(t${{name}} PROPERTIES RESOURCE_GROUPS cards:1)
        endforeach()""")


@pytest.mark.parametrize("terms", [[], ["--gpugate-vram=15G", "--gpugate-gpus=1"]])
def test_tests_keep_the_cards_that_ctest_has_given_them(make_rig, version, terms):
    rig = make_rig(Card(), Card()).start_daemon()
    script = """$ACTOR "device $card" 'linear 14336' address >$card; status=$?; touch done$card
        until test -e done0 -a -e done1; do sleep 0.02; done; exit $status"""
    tree = with_resources(rig, version, "01", f'test -z "$ROCR_VISIBLE_DEVICES" || exit; {script}')
    assert verdicts(tree.gated("-j2", *terms)) == {"t0": "Passed", "t1": "Passed"}
    for index, card in enumerate(rig.machine.cards):
        assert card.address in (tree.build / str(index)).read_text()


def test_an_exclusive_test_waits_for_whichever_card_ctest_has_given_it(make_rig):
    rig = make_rig(Card(), Card()).start_daemon()
    tree = with_resources(rig, "system", "1", "$ACTOR \"device $card\" 'linear 1'")
    other = rig.actor("--vram", "1G", env={"ROCR_VISIBLE_DEVICES": "1"})
    assert other.do("linear 1") == 0
    process = tree.start("--gpugate-exclusive")
    wait_for(lambda: rig.waiting() or process.poll() is not None)
    assert process.poll() is None
    other.finish()
    assert verdicts(rig.finish(process)) == {"t1": "Passed"}


def test_on_the_only_card_a_test_with_resources_has_its_reservation(rig):
    tree = with_resources(rig, "system", "0", "until test -e go; do sleep 0.02; done")
    process = tree.start("--gpugate-vram=2G")
    wait_for(lambda: rig.vram()["granted_bytes"] == 2 * GIB)
    (tree.build / "go").touch()
    assert rig.finish(process).returncode == 0
