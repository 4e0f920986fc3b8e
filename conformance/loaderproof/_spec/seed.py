"""Orders and random draws."""

from loaderproof._spec.requirement import must, should

REQUIREMENTS = (
    must(
        "SEED-01",
        "repeats its order in a new process, given the same seed",
        "A run cannot be repeated, so neither can its bugs.",
    ),
    must(
        "SEED-02",
        "changes its order with the seed",
        "Runs meant to be independent share one order, which understates their variance.",
    ),
    must(
        "SEED-03",
        "changes its order every epoch, whether seeded once or never",
        "The model sees the same batches in the same order every epoch, and converges worse.",
    ),
    must(
        "SEED-04",
        "repeats a transform's draws from `random`, NumPy and torch, given the same seed",
        "Augmentation differs between runs that were seeded alike.",
    ),
    must(
        "SEED-05",
        "gives those draws different values in each worker, rank and epoch",
        "The same crops, masks and noise recur, so augmentation does far less than it appears to.",
    ),
    must(
        "SEED-06",
        "shuffles the same way on all ranks before it splits, whatever their global generators hold",
        "The ranks' shares overlap: in each epoch some samples are seen twice and others never.",
    ),
    must(
        "SEED-07",
        "gives a rank other samples from one epoch to the next",
        "Samples of different ranks never meet in a batch, which hurts batch norms and contrastive losses.",
    ),
    must(
        "SEED-08",
        "shuffles each shard in its own way after the split",
        "Shards move in step, so neighbours in the source meet in every global batch.",
    ),
    must(
        "SEED-09",
        "keeps its order when one worker is slow",
        "The order depends on the machine's load, and a seed no longer fixes the run.",
    ),
    should(
        "SEED-10",
        "does not touch the caller's global generators when it has a seed",
        "Dropout and initialisation change with the loader's settings.",
    ),
    should(
        "SEED-11",
        "does not reuse the order of seed s+1, epoch 0, for seed s, epoch 1",
        "Runs with neighbouring seeds see the same orders, one epoch apart.",
    ),
    should(
        "SEED-12",
        "has a way to give the same batches and draws with any number of workers",
        "Tuning the number of workers changes the trained model.",
    ),
)
