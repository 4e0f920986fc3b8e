"""StatefulDataLoader cannot resume with another number of workers, and does not say why."""

from torchdata.stateful_dataloader import StatefulDataLoader

loader = StatefulDataLoader(range(48), 4, num_workers=2, multiprocessing_context="fork")
next(iter(loader))
resumed = StatefulDataLoader(range(48), 4, num_workers=3, multiprocessing_context="fork")
resumed.load_state_dict(loader.state_dict())
try:
    list(resumed)
except AssertionError as error:
    print(f"FAULT: resumed with 3 workers instead of 2, it raised {error!r}")
