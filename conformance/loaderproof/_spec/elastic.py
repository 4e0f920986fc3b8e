"""Restarts, and changes in the numbers of workers and ranks."""

from loaderproof._spec.requirement import must, should

REQUIREMENTS = (
    must(
        "ELASTIC-01",
        "commits the uninterrupted stream when a rank is killed and torchrun restarts from a checkpoint",
        "Every hardware failure changes what the model is trained on.",
    ),
    must(
        "ELASTIC-02",
        "replays the epoch when it is restarted with no checkpoint, whatever the dead job left behind",
        "One crash turns into a loop of crashes, or the new job skips what the dead one had read.",
    ),
    must(
        "ELASTIC-03",
        "is right, or refuses, when resumed with another number of workers or ranks",
        "A job that was resized loses and repeats samples, and nothing says so.",
    ),
    should(
        "ELASTIC-04",
        "delivers exactly the unseen samples, apart from its stated tail, when resumed with other workers",
        "A job cannot move in mid-epoch to hosts with another number of cores.",
    ),
    should(
        "ELASTIC-05",
        "delivers exactly the unseen samples when resumed with another number of ranks, twice in one epoch",
        "A job cannot shrink or grow without giving up the rest of its epoch.",
    ),
    should(
        "ELASTIC-06",
        "delivers exactly the unseen samples when a node leaves or joins a torchrun job",
        "Training on nodes that come and go stops, or trains on the wrong samples, at the first change.",
    ),
    should(
        "ELASTIC-07",
        "can give the same global batches for any number of ranks",
        "A run cannot be reproduced, or a loss spike examined, on another number of devices.",
    ),
)
