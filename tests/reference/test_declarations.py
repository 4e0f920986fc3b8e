"""What services and pipes declare about themselves."""

import pytest

from dataloader2 import DataLoader2, MultiProcessingReadingService, SequentialReadingService
from dataloader2._core.protocols import Seeded, implements
from dataloader2.error import StateError
from tests.reference.helpers import Through, numbers, take


class Renamed(MultiProcessingReadingService):
    pass


class RenamedSequence(SequentialReadingService):
    def __init__(self, workers):
        super().__init__(Renamed(workers))


class KeepsOdd:
    def initialize(self, datapipe):
        return super().initialize(datapipe.filter(lambda n: n % 2 == 1))


class Filtering(KeepsOdd, Renamed):
    pass


class FilteringSequence(KeepsOdd, RenamedSequence):
    pass


def stopped(kind):
    with DataLoader2(numbers(20).sharding_filter(), None, kind(2)) as loader:
        return take(iter(loader), 5), loader.state_dict(include_graph=False)


@pytest.mark.parametrize("kind", [Renamed, RenamedSequence])
def test_a_subclass_of_a_service_keeps_its_length_and_elastic_resume(kind):
    seen, state = stopped(kind)
    with DataLoader2(numbers(20).sharding_filter(), None, kind(3)) as loader:
        loader.load_state_dict(state)
        assert len(loader) == 20
        assert sorted([*seen, *loader]) == list(range(20))


@pytest.mark.filterwarnings("ignore:Local function")
@pytest.mark.parametrize("kind", [Filtering, FilteringSequence])
def test_a_subclass_that_may_change_the_graph_claims_neither(kind):
    loader = DataLoader2(numbers(20).sharding_filter(), None, kind(3))
    with pytest.raises(TypeError, match="no length"):
        len(loader)
    with pytest.raises(StateError, match="custom reading service"):
        loader.load_state_dict(stopped(kind)[1])


class Every(Through):
    state_options = ("step",)

    def __init__(self, source, step):
        self.source, self.step = source, step


def test_a_pipe_names_the_options_that_a_state_must_match():
    state = DataLoader2(Every(numbers(9), 2)).state_dict()
    DataLoader2(Every(numbers(9), 2)).load_state_dict(state)
    with pytest.raises(StateError, match=r"Every\(step=2\).*Every\(step=3\)"):
        DataLoader2(Every(numbers(9), 3)).load_state_dict(state)


def test_a_forwarded_method_declares_nothing():
    wrapper = Through(shuffler := numbers(3).shuffle())
    wrapper.set_seed = shuffler.set_seed
    assert (implements(shuffler, Seeded), implements(wrapper, Seeded)) == (True, False)
