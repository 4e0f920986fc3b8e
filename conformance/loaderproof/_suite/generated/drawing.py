"""Draw a random setup. Each stretches one to three dimensions, so that the others keep it cheap."""

import math
from dataclasses import asdict, replace
from random import Random

from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.restarts import Restarts, Stop, spell
from loaderproof._scenarios.resume import Cut
from loaderproof._suite.generated.bounds import CHOICES, NUMBERS, objections, sure_steps

_DIMENSIONS = ("ranks", "workers", "size", "batch_size", "epochs", "seed")
# Of one run: the samples, the steps over all ranks, and the processes.
_MOST = (160_000, 10_000, 72)
_MOST_IF_QUICK = (5_000, 1_000, 12)


def draw(random: Random, *, quick: bool = False) -> Scenario:
    stopped = random.random() < 0.4
    while True:
        job = _job(random, random.sample(_DIMENSIONS, random.choice((1, 1, 1, 2, 2, 3))), stopped)
        samples = job.size * job.epochs
        needs = samples, samples // (job.batch_size or 1), job.ranks * (1 + job.workers)
        if all(need <= most for need, most in zip(needs, _MOST_IF_QUICK if quick else _MOST, strict=True)):
            job = _with_stops(random, job) if stopped else job
            if not any(objections(job)):
                return job


def _job(random: Random, stretched: list[str], stopped: bool) -> Scenario:
    def pick(dimension: str, large: int, *small: int | None) -> int | None:
        return large if dimension in stretched else random.choice(small)

    ranks = pick("ranks", random.randint(4, 8), 1, 1, 1, 2, 2, 3) or 1
    workers = pick("workers", random.randint(4, 8), 0, 0, 0, 1, 2, 3) or 0
    batch_size = pick("batch_size", min(_near_power(random, 5, 11), 1024), None, None, 1, 2, 3, 4, 5, 8, 16)
    epochs = pick("epochs", random.randint(5, 20), 1, 2, 2, 3, 4) or 1
    large_seed = random.choice(
        (0, *(2**bits + random.randint(-2, 9) for bits in (31, 32, 53, 62)), 2**63 - 2)
    )
    seed = pick("seed", large_seed, None, 7, random.randint(1, 9999), random.randint(1, 9999))

    step = ranks * (batch_size or 1)
    steps = _spread(random, 1, 40) + (workers + 2) * stopped
    size = max(step * steps + random.choice((0, 0, 1, -1, random.randrange(step))), 0)
    if "size" in stretched:
        size = min(_near_power(random, 10, 18), NUMBERS["size"][-1])
        batch_size = max(batch_size or 1, min(size // _spread(random, 100, 3000), 1024))
    elif size * epochs > 20_000:
        size = 20_000 // epochs + size % step
    elif random.random() < 0.1:
        size = random.randint(0, 2 * ranks * max(workers, 1))

    option = random.choice((None, None, None, None, "feature", "feature", "filter", "files"))
    job = Scenario(
        size=size,
        ranks=ranks,
        nodes=random.choice([nodes for nodes in range(1, ranks + 1) if ranks % nodes == 0]),
        workers=workers,
        batch_size=batch_size,
        epochs=epochs,
        seed=seed,
        shuffle=random.random() < 0.8,
        draws=random.random() < 0.6,
        lockstep=not stopped and ranks > 1 and size * epochs < 200 * step and random.random() < 0.3,
        abandon=random.randint(0, steps) if epochs > 1 and random.random() < 0.2 else None,
    )
    return replace(job, **{option: random.choice(CHOICES[option])}) if option else job  # type: ignore[arg-type]


def _with_stops(random: Random, job: Scenario) -> Restarts:
    """Some of what this draws does not fit its job, and is drawn again."""
    number, most = random.choice((1, 1, 2, 2, 3, 4)), max(sure_steps(job, len(job.expected_ids)), 1)
    resizes = random.random() < 0.35
    if job.feature == "endless":
        most = random.randint(2 * number, 300)
        job, resizes = replace(job, epochs=1, abandon=most + 10), False
    epochs, stops = sorted(random.randrange(job.epochs) for _ in range(number)), []
    for epoch in epochs:
        room = max(most // epochs.count(epoch), 1)
        cut = random.choice(
            [Cut(epoch, at) for at in (1, room, *random.choices(range(1, room + 1), k=3))]
            + [Cut(epoch, "last"), Cut(epoch, "end")]
        )
        resize = random.randint(1, max(job.ranks, 3) + 1), random.randint(0, max(job.workers, 2))
        stops.append(Stop(cut, resize if resizes and random.random() < 0.7 else None))
    return Restarts(**asdict(job), stops=spell(stops))


def _spread(random: Random, low: int, high: int) -> int:
    """Each order of magnitude is as likely as the next."""
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def _near_power(random: Random, low: int, high: int) -> int:
    """Limits tend to lie at powers of two."""
    power = 1 << random.randrange(low, high)
    return random.choice((power, power + 1, random.randrange(power, 2 * power)))
