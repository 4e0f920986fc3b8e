"""No seed reaches a transform's global generators, and each epoch's workers get copies of its own."""

import random

import ray


class Augment:
    def __init__(self):
        self.generator = random.Random(5)

    def __call__(self, row):
        return {"id": row["id"], "global": random.random(), "own": self.generator.random()}


def epoch():
    random.seed(7)
    dataset = ray.data.range(8, override_num_blocks=2).random_shuffle(seed=7).map(Augment().__call__)
    return sorted(dataset.streaming_split(1)[0].iter_rows(), key=lambda row: row["id"])


if __name__ == "__main__":
    ray.init(num_cpus=1, include_dashboard=False, log_to_driver=False)
    first, second = epoch(), epoch()
    found = []
    if [row["global"] for row in first] != [row["global"] for row in second]:
        found.append("the same seeds gave other numbers from `random`")
    if {row["own"] for row in first} & {row["own"] for row in second}:
        found.append("the transform's own generator gave the same numbers again, with no warning")
    if found:
        print("FAULT:", "; ".join(found))
