"""Jobs that stretch several dimensions at once. They are few, and many requirements share each run."""

from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.seed import FirstSteps
from loaderproof._suite.sweeps import seeded

MOST_SAMPLES = 132_101  # past 2**17, with a short last batch
LARGEST_SEED = 2**63 - 1

MUCH_DATA = seeded(size=MOST_SAMPLES, workers=2, batch_size=1024, epochs=1)
MUCH_DATA_UNSHUFFLED = Scenario(size=70_001, batch_size=1024, epochs=2)
MUCH_IN_FLIGHT = Scenario(size=70_001, workers=8, batch_size=1024, shuffle=True, epochs=1)
MANY_WORKERS = seeded(size=1031, workers=8, batch_size=8, epochs=2)
MANY_EPOCHS = seeded(workers=2, epochs=20)
MANY_STEPS = seeded(size=4201, workers=5, batch_size=None, epochs=2)
ONE_RANK = [
    MUCH_DATA,
    MUCH_DATA_UNSHUFFLED,
    MUCH_IN_FLIGHT,
    MANY_WORKERS,
    MANY_EPOCHS,
    MANY_STEPS,
    Scenario(size=2203, workers=7, batch_size=300, epochs=2),
]

# On nodes, LOCAL_RANK differs from RANK. The sizes leave the largest remainder, the smallest, or none.
MUCH_DATA_ON_NODES = Scenario(
    size=100_003, ranks=4, nodes=2, workers=1, batch_size=1024, shuffle=True, epochs=2
)
MANY_PROCESSES = seeded(size=1600, ranks=8, nodes=2, workers=8, epochs=2)
MANY_EPOCHS_ON_NODES = seeded(size=197, ranks=6, nodes=3, batch_size=8, epochs=20, lockstep=True)
MANY_STEPS_ON_RANKS = seeded(size=2301, ranks=2, batch_size=None, epochs=2)
EIGHT_RANKS = seeded(size=401, ranks=8, nodes=2, epochs=2)
SEVERAL_RANKS = [
    MUCH_DATA_ON_NODES,
    MANY_PROCESSES,
    MANY_EPOCHS_ON_NODES,
    MANY_STEPS_ON_RANKS,
    EIGHT_RANKS,
    Scenario(size=70_000, ranks=8, batch_size=1024, shuffle=True, epochs=1),
    Scenario(size=103, ranks=5, shuffle=True, epochs=2),
    Scenario(size=1031, ranks=8, nodes=8, batch_size=16, epochs=2),
    Scenario(size=441, ranks=7, workers=3, batch_size=4, epochs=1),
]

# To compare two orders of much data, their beginnings are enough.
BEGINNINGS = FirstSteps(size=MOST_SAMPLES, ranks=2, batch_size=256, shuffle=True, draws=True, epochs=2)
ODD_SEEDS = [seeded(ranks=2, workers=2, seed=seed) for seed in (0, LARGEST_SEED)]
