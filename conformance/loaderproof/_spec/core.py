"""One loader on one rank."""

from loaderproof._spec.requirement import must

REQUIREMENTS = (
    must(
        "CORE-01",
        "yields each sample exactly once in an epoch, and intact",
        "The model never sees some samples, sees others too often, or learns from corrupt ones.",
    ),
    must(
        "CORE-02",
        "follows the source's order when nothing shuffles and no worker runs",
        "Predictions no longer line up with their inputs, and a curriculum is lost.",
    ),
    must(
        "CORE-03",
        "fills batches to the size asked, with no more short or dropped ones than it states",
        "Gradients are weighted unevenly, fixed shapes break, or more data is dropped than was budgeted.",
    ),
    must(
        "CORE-04",
        "yields a whole epoch every time that it is iterated again",
        "Later epochs train on less data than the first, or on none.",
    ),
    must(
        "CORE-05",
        "follows an abandoned epoch with a whole one that holds nothing left over",
        "After a sanity check or an early stop, the next epoch repeats some samples and skips others.",
    ),
    must(
        "CORE-06",
        "has no `len`, or one that equals its steps",
        "Learning-rate schedules, progress bars and loops that trust `len` end early or late.",
    ),
    must(
        "CORE-07",
        "is unaffected by another loader that is alive beside it",
        "Validation data leaks into training, or validating changes what is trained on.",
    ),
    must(
        "CORE-08",
        "leaves a batch unchanged for as long as the consumer holds it or a view of it",
        "Accumulated or cached batches silently turn into other data.",
    ),
    must(
        "CORE-09",
        "preserves the type, dtype, shape and values of nested, empty, strided and large payloads",
        "The model is given other values than the transform made.",
    ),
)
