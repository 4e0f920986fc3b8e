"""A DataLoader2 against torch's DataLoader, on one graph."""

from loaderproof._spec.requirement import must

REQUIREMENTS = (
    must(
        "PARITY-01",
        "yields an unshuffled graph in the order of torch's DataLoader, with any number of workers",
        "Moving to DataLoader2 changes the batches, so old and new runs cannot be compared.",
    ),
    must(
        "PARITY-02",
        "gives a rank the unshuffled share that torch's DataLoader gives it, tail aside, under any launcher",
        "What a rank has cached or saved by position belongs to other samples after the move.",
    ),
    must(
        "PARITY-03",
        "yields the items of torch's DataLoader when shuffled, and its order under `Shuffle(False)`",
        "Shuffling loses or repeats data, or validation stays shuffled.",
    ),
    must(
        "PARITY-04",
        "shards an unshuffled map-style source as DistributedSampler does with `drop_last`",
        "A ported dataset lands on other ranks, or loses more than the sampler did.",
    ),
)
