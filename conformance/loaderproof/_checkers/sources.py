"""What a loader made of an awkward source or transform."""

from loaderproof._checkers.counts import tally
from loaderproof._checkers.finding import Finding, Findings, where
from loaderproof._history import History
from loaderproof._history.events import Raised, Sample
from loaderproof._probes.sources import IDS_PER_EPOCH, STREAMS
from loaderproof._probes.transforms import OWN_GENERATORS
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.sources import OwningGenerator, Streaming


def right_until_it_raised(history: History[Streaming]) -> Findings:
    """A loader may learn only on the way that streams differ, but not after a repeat or an epoch's end."""
    scenario = history.scenario
    for number, ranks in history.by_epoch().items():
        found = tally(ranks, scenario.expected_ids)
        # The size divides. A rank may end a whole epoch while another, which is cut off, has steps left.
        short = any(rank.ended and len(rank.ids) < scenario.size // scenario.ranks for rank in ranks)
        if found.surplus or len(found.foreign) or short:
            ending = "the error came too late" if history.of(Raised) else "no error was raised"
            message = f"from a stream that {STREAMS[scenario.stream]}, {found}, and {ending}"
            yield Finding(f"{message} {where(scenario, number)}", found.evidence)


def source_knows_the_epoch(history: History[Scenario]) -> Findings:
    for epoch in history.epochs:
        if stale := [told for id in epoch.ids if (told := id // IDS_PER_EPOCH) != epoch.number]:
            message = (
                f"after the dataset's set_epoch({epoch.number}), {len(stale)} of {len(epoch.ids)} samples "
                f"came from a copy that was still at epoch {stale[0]}"
            )
            yield Finding(f"{message} {where(history.scenario, epoch.number, epoch.rank)}")


def own_numbers_differ(history: History[OwningGenerator]) -> Findings:
    """The numbers have 53 bits, so one that comes twice means that the generator's state came twice."""
    kind = OWN_GENERATORS[str(history.scenario.generator)]
    first_seen: dict[int, tuple[int, Sample]] = {}
    for epoch in history.epochs:
        for sample in epoch.samples:
            number, other = first_seen.setdefault(sample.random[0], (epoch.number, sample))
            if (number, other.id) != (epoch.number, sample.id):
                who = f"epochs {number} and {epoch.number}"
                if number == epoch.number:
                    who = "two workers" if other.worker != sample.worker else "two samples"
                message = f"the transform's own {kind} gave {who} the same numbers, with no warning"
                yield Finding(f"{message} {where(history.scenario)}", {"samples": [other.id, sample.id]})
