"""What a state costs to keep and to resume from."""

from collections.abc import Collection, Sequence

from loaderproof._checkers.finding import Finding, Findings
from loaderproof._history import History
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.resume import Weighed
from loaderproof_reports._text import count

# Larger numbers take more digits, also those of the samples in a buffer of fixed length.
_SPARE_BYTES = 1024
_SPARE_SHARE = 0.05


def loads_safely(history: History[Scenario]) -> Findings:
    for event in history.of(Weighed):
        if refusal := event.refusal:
            yield Finding("torch.load(weights_only=True) refuses the state", {"error": refusal})
            return


def does_not_grow(small: History[Scenario], large: History[Scenario]) -> Findings:
    light, heavy = (max(event.bytes for event in each.of(Weighed)) for each in (small, large))
    if heavy > light * (1 + _SPARE_SHARE) + _SPARE_BYTES:
        yield Finding(
            f"the state takes {count(light, 'byte')} for {count(small.scenario.size, 'sample')} "
            f"and {heavy:,} for {large.scenario.size:,}",
            {"bytes": {str(small.scenario.size): light, str(large.scenario.size): heavy}},
        )


def skips_cheaply(skipped: Collection[int], transformed: Sequence[int]) -> Findings:
    """`transformed` holds the resumed job's calls in order. Reading ahead into a new epoch is no fault."""
    seen = set(skipped)
    first_calls = {id: index for index, id in reversed(list(enumerate(transformed))) if id not in seen}
    again = seen.intersection(transformed[: max(first_calls.values(), default=len(transformed))])
    if len(again) > len(seen) / 2:
        yield Finding(
            f"to skip {count(len(seen), 'sample')}, the resume transformed {len(again):,} of them again",
            {"skipped": len(seen), "transformed_again": len(again)},
        )
