"""Ranks get plain slices, so their steps may differ."""

import grain

steps = [len(list(grain.MapDataset.range(17)[rank::2].batch(4))) for rank in range(2)]
if steps[0] != steps[1]:
    print(f"FAULT: with 17 samples, the ranks took {steps} steps")
