"""Checkpoints. A state is always restored in a new process."""

from loaderproof._spec.requirement import must, should

REQUIREMENTS = (
    must(
        "CKPT-01",
        "resumes at any step into exactly the rest of the epoch, whatever it had prefetched or buffered",
        "After every restart, some samples are trained on twice and others not at all.",
    ),
    must(
        "CKPT-02",
        "neither loses nor repeats an epoch when saved before its first step, after its last or at its end",
        "A job that saves between epochs trains for an epoch more or less than it reports.",
    ),
    must(
        "CKPT-03",
        "stays exact when a resumed loader is saved and resumed again",
        "The first restart is right, and a job that is preempted often drifts from its data.",
    ),
    must(
        "CKPT-04",
        "gives the epochs after a resume as the uninterrupted run does",
        "A resumed job replays an old shuffle, or skips the start of every later epoch.",
    ),
    must(
        "CKPT-05",
        "gives the same stream whether or not its state is taken",
        "How often a job saves changes what it trains on.",
    ),
    must(
        "CKPT-06",
        "is right, or refuses, when given a state of another seed or another size of data",
        "After a change of configuration, the position points into an order that it was not counted in.",
    ),
    should(
        "CKPT-07",
        "repeats the transform's random draws after a resume",
        "A resumed job sees other augmentations, so it cannot be reproduced bit for bit.",
    ),
    should(
        "CKPT-08",
        "has a state that passes `torch.load(weights_only=True)` and does not grow with the data",
        "Loading a checkpoint has to run its code, or saving one slows down as the data grows.",
    ),
    should(
        "CKPT-09",
        "does not transform again most of what a resume skips",
        "A restart late in an epoch leaves the accelerators idle for as long as that much loading takes.",
    ),
)
