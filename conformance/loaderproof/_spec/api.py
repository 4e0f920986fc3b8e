"""The DataLoader2 API, for a module that offers it."""

from loaderproof._spec.requirement import must

REQUIREMENTS = (
    must(
        "API-01",
        "calls each hook of a custom reading service when it is due, and uses what it returns",
        "A service starts its backend twice, never releases it, or is bypassed.",
    ),
    must(
        "API-02",
        "has one live iterator at a time, and opens none after shutdown",
        "Two loops silently share one epoch, or a closed loader starts workers that nothing stops.",
    ),
    must(
        "API-03",
        "applies its adapters once and in order, and leaves the caller's graph and service as they were",
        "A graph that serves both training and validation is sharded or unshuffled for both.",
    ),
    must(
        "API-04",
        "calls `worker_init_fn` once and `worker_reset_fn` every epoch in each worker, with its `WorkerInfo`",
        "Workers share a file handle or a seed, or keep the last epoch's settings.",
    ),
    must(
        "API-05",
        "starts sequential services first to last, ends them last to first, and hands on `iter_reset_fn`",
        "Workers copy a graph that is not yet split over the ranks, or outlive the group that they use.",
    ),
    must(
        "API-06",
        "runs what precedes `sharding_round_robin_dispatch` once a rank, and deals its items in turn",
        "A source that can be read only once is read by every worker.",
    ),
    must(
        "API-07",
        "runs a pipe that is not replicable, such as `fullsync`, and all that follows in the main process",
        "Collectives or pinned memory are attempted in workers, where they hang or are lost.",
    ),
    must(
        "API-08",
        "lets a filter that is bound to ranks or to workers ignore the other level",
        "Data that was split by hand at one level is split again, and most of it is never seen.",
    ),
    must(
        "API-09",
        "prefetches small items, at most `main_prefetch_cnt + worker_prefetch_cnt * num_workers` "
        "and two a process, when given both counts",
        "Loading does not overlap with training, or takes more memory than was budgeted.",
    ),
    must(
        "API-10",
        "limits, pauses and resumes an epoch without losing or repeating an item",
        "Each break for validation or a checkpoint skips or repeats data.",
    ),
    must(
        "API-11",
        "finds, lists, replaces and removes the pipes of a graph",
        "Adapters and services edit the wrong pipe, or leave a graph that cannot run.",
    ),
    must(
        "API-12",
        "has a `SeedGenerator` whose children agree on the shared stream and differ in the local one",
        "A custom service gives its shards overlapping data, or identical augmentation.",
    ),
    must(
        "API-13",
        "hands a checkpointable service its state through `from_state` and `load_state_dict`",
        "A service that can resume starts from the beginning after each restart.",
    ),
    must(
        "API-14",
        "refuses an unknown start method, a seed out of range and a missing process group",
        "A misconfigured job runs to its end, with every rank on the same data or with another seed.",
    ),
    must(
        "API-15",
        "shards over the ranks when it was built before the process group, as under Lightning",
        "Every rank trains on all the data, or the job cannot start.",
    ),
)
