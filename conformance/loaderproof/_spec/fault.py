"""What a loader does when something breaks."""

from loaderproof._spec.requirement import must, should

REQUIREMENTS = (
    must(
        "FAULT-01",
        "passes on a transform's exception with its message, its traceback and its type, "
        "or the type's name if a message alone cannot construct it",
        "Bad samples vanish unnoticed, or the job dies of an error that hides its cause.",
    ),
    must(
        "FAULT-02",
        "does not mistake a transform's `StopIteration` for the end of the data",
        "The epoch ends early with no error, and the rest of its samples are never trained on.",
    ),
    must(
        "FAULT-03",
        "raises, unless it can still deliver everything, when a worker or dispatcher is killed or exits",
        "After an out-of-memory kill the job holds its accelerators for ever, or trains on part of the data.",
    ),
    must(
        "FAULT-04",
        "raises or delivers when a sample or an exception cannot be pickled",
        "One odd sample hangs the job, or is dropped without a word.",
    ),
    must(
        "FAULT-05",
        "raises when a worker fails to start, and under spawn runs a lambda or says that it cannot",
        "The job hangs before its first step, or runs without one worker's share.",
    ),
    must(
        "FAULT-06",
        "neither ends another rank's epoch early nor hangs it when one rank raises or dies",
        "The other ranks validate and save a model as if the epoch were whole, or wait for ever.",
    ),
    must(
        "FAULT-07",
        "lets Ctrl-C end the job, and leaves no process or shared memory",
        "The job has to be killed by hand, and what it leaves can break the next one.",
    ),
    should(
        "FAULT-08",
        "offers a timeout that turns a stalled worker into an error, after which it can stop that worker",
        "One read that never returns hangs the whole job.",
    ),
)
