"""Workers."""

from loaderproof._spec.requirement import must, should

REQUIREMENTS = (
    must(
        "MP-01",
        "yields each sample exactly once with any number of workers, even more than there are samples",
        "Adding workers multiplies or loses data.",
    ),
    must(
        "MP-02",
        "yields one stream under fork, spawn and forkserver, on one rank or several",
        "A job changes or breaks on another operating system or Python version.",
    ),
    must(
        "MP-03",
        "yields a whole epoch when a filter leaves its workers very unequal amounts",
        "Filtered data ends the epoch early, or ends the job.",
    ),
    must(
        "MP-04",
        "transforms samples in as many workers as were asked for",
        "The accelerator waits for data while cores that were set aside stand idle.",
    ),
    must(
        "MP-05",
        "stops reading ahead when the consumer stalls",
        "Memory fills up during validation or checkpointing.",
    ),
    should(
        "MP-06",
        "hands over a finished item without waiting for a slow later one",
        "One slow sample stalls steps whose data is ready.",
    ),
    should(
        "MP-07",
        "warns or refuses rather than repeat a stream that nothing shards",
        "Every sample is silently seen once for each worker.",
    ),
)
