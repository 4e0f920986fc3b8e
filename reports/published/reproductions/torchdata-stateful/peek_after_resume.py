"""One look at a batch spends the loaded state, so the loop begins the epoch again, with no warning."""

from torchdata.stateful_dataloader import StatefulDataLoader

loader = StatefulDataLoader(range(8), None)
samples = iter(loader)
seen = [next(samples) for _ in range(3)]

resumed = StatefulDataLoader(range(8), None)
resumed.load_state_dict(loader.state_dict())
next(iter(resumed))
if repeats := sorted(set(seen) & set(resumed)):
    print(f"FAULT: after a resume and a peek, {repeats} came again")
