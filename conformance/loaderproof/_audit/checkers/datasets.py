"""Whether the ranks hold one dataset, where a sampler divides its indices among them."""

from collections.abc import Iterator

from loaderproof._audit.checkers.samples import Samples
from loaderproof._audit.checkers.verdict import Verdict, failed, passed, unchecked
from loaderproof._audit.data import Epoch

_ONE_SPLIT = (
    "split the data alike on all ranks: give random_split, or whatever chooses the subset, a generator with "
    "one fixed seed. As it is, one rank also trains on what another holds out for validation"
)
_ONE_LIST = (
    "build the dataset alike on all ranks: sort what comes from a set or a directory, and shuffle or split "
    "the list with one fixed seed, not with a generator that differs by rank"
)


def difference(epoch: Epoch) -> tuple[str, str] | None:
    """How the ranks' datasets differ, and the fix."""
    infos = [each.dataset for each in epoch.ranks if each.dataset and each.sampler_divides]
    if len(infos) < max(len(epoch.ranks), 2):
        return None
    if len({info.members for info in infos}) > 1:
        return "hold different subsets of the dataset", _ONE_SPLIT
    contents = {
        tuple(s.digest if s.names is None else s.names for s in info.sources if s.stored) for info in infos
    }
    if len({info.order for info in infos}) > 1 or len(contents) > 1:
        return "hold different samples under the same indices", _ONE_LIST
    return None


def check(samples: Samples) -> Iterator[Verdict]:
    epochs = [epoch for epoch in samples.shards.values() if epoch and len(epoch.ranks) > 1]
    epochs = [epoch for epoch in epochs if all(each.dataset and each.sampler_divides for each in epoch.ranks)]
    differing = [(epoch, found) for epoch in epochs if (found := difference(epoch))]
    for epoch, (how, fix) in differing:
        if (
            epoch.repeats - samples.duplicates >= samples.padding(epoch)
            and not samples.options.with_replacement
        ):
            yield failed("DATA-01", f"the ranks {how}, so their shards overlap ({epoch.title})", fix)
            return
    if differing:
        how = f"the ranks {differing[0][1][0]}, although a sampler divides the indices"
        yield unchecked(
            "DATA-01",
            f"{how}; that is harmless only for random stand-in data, or if each node has a part of its own",
        )
    elif epochs and all(
        source.stored for each in epochs[0].ranks if each.dataset for source in each.dataset.sources
    ):
        yield passed("DATA-01", "the ranks hold the same dataset")
