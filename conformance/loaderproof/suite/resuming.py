"""What the stories of CKPT and ELASTIC have in common."""

from collections.abc import Sequence

from loaderproof.cases import expect, presume
from loaderproof.judges.resume import (
    Journey,
    Slack,
    each_sample_once,
    refused,
    same_steps,
    stated_slack,
    usual_slack,
)
from loaderproof.runner.relay import Relay, Stage
from loaderproof.scenarios.resume import Cut


def resumed(relay: Relay, cut: Cut, stages: Sequence[Stage] = (), repeat: int = 0) -> Journey:
    journey, last = relay.travel(cut, stages, repeat)
    if last.history.breakdown:
        raise relay.broken(journey.told, last.history.breakdown)
    return journey


def refuses(relay: Relay, cut: Cut, stages: Sequence[Stage]) -> bool:
    if not refused(relay.travel(cut, stages)[1].history):
        return False
    fitting = relay.travel(cut)[1].history
    presume(not fitting.breakdown, "the loader fails on a state that fits, too, so its refusal shows nothing")
    return True


def own_slack(relay: Relay) -> Slack:
    saved = relay.saved()
    return usual_slack(saved) | stated_slack(relay.scenario, saved.promises)


def expect_exact(relay: Relay, cut: Cut, epochs: Sequence[int], stages: Sequence[Stage] = ()) -> None:
    """The right samples always; the right order too, if the loader has an order that can be had again."""
    journey, saved = resumed(relay, cut, stages), relay.saved()
    expect(each_sample_once(journey, epochs, relay.scenario.expected_ids, own_slack(relay)))
    if any(same_steps(journey, epochs, saved.epochs)) and relay.repeats(saved):
        # A second time, so that a rare race in the order is not taken for a fault of the resume.
        expect(same_steps(resumed(relay, cut, stages, repeat=1), epochs, saved.epochs))
