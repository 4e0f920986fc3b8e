"""What a loader holds, and whether it gives it back."""

from loaderproof._spec.requirement import must, should

REQUIREMENTS = (
    must(
        "RES-01",
        "can be closed at any point, and again, leaving no process, thread, descriptor or shared memory",
        "A job hangs as it ends, or one that builds many loaders runs out of what they keep.",
    ),
    must(
        "RES-02",
        "leaves no orphan when its process is killed, even with full queues or a stalled worker",
        "Workers of dead jobs keep the host's memory and devices from the next job.",
    ),
    must(
        "RES-03",
        "lets the interpreter exit although it was never closed",
        "A finished job never ends, or is reported as failed.",
    ),
    should(
        "RES-04",
        "lets the consumer keep 2,000 batches under a limit of 256 descriptors",
        'Collecting labels or caching batches ends in "Too many open files".',
    ),
    must(
        "RES-05",
        "stops growing in memory after the first epochs, over all its processes",
        "A long job is killed for lack of memory, hours in.",
    ),
    should(
        "RES-06",
        "uses under 5% of a core while the consumer or the source sleeps",
        "Waiting takes processor time from the training loop and from other ranks.",
    ),
    should(
        "RES-07",
        "keeps its workers' memory flat through a long epoch",
        "Each worker comes to hold a copy of the data, and the host runs out of memory within an epoch.",
    ),
)
