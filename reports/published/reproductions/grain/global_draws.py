"""Grain's seed does not reach a transform that draws from the global generators."""

import random

import grain


def draws():
    return list(grain.MapDataset.range(8).seed(7).map(lambda _: random.random()))


before = random.getstate()
if draws() != draws() and random.getstate() != before:
    print("FAULT: two datasets with one seed drew different numbers, from the caller's generator")
