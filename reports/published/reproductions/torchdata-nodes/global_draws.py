"""A mapper draws from the caller's generators, which are not in the state."""

import torch
from torchdata.nodes import IterableWrapper, Loader, Mapper


def build():
    torch.manual_seed(7)
    return Loader(Mapper(IterableWrapper(range(8)), lambda _: torch.rand(()).item()))


loader = build()
before, draws = torch.get_rng_state(), iter(loader)
next(draws)
state, rest, advanced = loader.state_dict(), [*draws], not torch.equal(before, torch.get_rng_state())
resumed = build()
resumed.load_state_dict(state)
if advanced and next(iter(resumed)) != rest[0]:
    print("FAULT: loading advanced the caller's generator, and a resume made other draws")
