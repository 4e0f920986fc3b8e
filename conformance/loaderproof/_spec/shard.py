"""Ranks."""

from loaderproof._spec.requirement import must, should

REQUIREMENTS = (
    must(
        "SHARD-01",
        "gives the ranks shares that are disjoint and add up to the data, apart from the tail that it states",
        "Ranks train on the same samples, or part of the data is never seen.",
    ),
    must(
        "SHARD-02",
        "neither drops nor pads when the data divides by the ranks, with any number of workers",
        "Samples are lost or repeated in every epoch for no need, and which ones depends on the workers.",
    ),
    must(
        "SHARD-03",
        "gives every rank the same number of steps",
        "The ranks with an extra step wait for ever in their all-reduce.",
    ),
    should(
        "SHARD-04",
        "keeps steps equal when a filter removes more on one rank",
        "A job over filtered data hangs at the end of an epoch.",
    ),
    should(
        "SHARD-05",
        "has a mode for evaluation that yields each sample once or marks its padding",
        "Validation metrics count some samples twice, or not at all.",
    ),
    must(
        "SHARD-06",
        "ends cleanly when there are fewer samples than ranks, or none",
        "A tiny or empty split crashes or hangs the whole job.",
    ),
    must(
        "SHARD-07",
        "shards correctly, or refuses, when it is built before the process group",
        "Under frameworks that start the group late, every rank silently trains on all the data.",
    ),
    must(
        "SHARD-08",
        "has no `len` on a rank, or one that equals that rank's steps",
        "Schedules that are computed from `len` are off by the number of ranks.",
    ),
    must(
        "SHARD-09",
        "behaves the same under `torch.multiprocessing.spawn` and torchrun",
        "A job that was tested with one launcher gets other data with the other.",
    ),
    must(
        "SHARD-10",
        "yields a whole epoch after all ranks left the one before early",
        "With a limit on steps, later epochs are stale or the ranks fall out of step.",
    ),
    must(
        "SHARD-11",
        "gives no two ranks or workers the same sequence of an endless stream",
        "The effective batch is a fraction of the intended one.",
    ),
)
