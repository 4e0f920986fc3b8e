import pytest

from loaderproof import Adapter, Promises, Unsupported
from loaderproof._checkers import sources
from loaderproof._history.events import Raised
from loaderproof._probes.sources import IDS_PER_EPOCH
from loaderproof._scenarios.sources import OwningGenerator, Streaming
from tests.checkers.built import history, said, sample

REFUSAL = [Raised("ValueError", "the streams differ")]


def streamed(ids, **options):
    run = history([ids], scenario=Streaming(size=4, stream="unseeded"), **options)
    return said(sources.right_until_it_raised(run))


def test_an_error_is_in_time_before_a_repeat_or_the_end_of_a_short_epoch():
    assert streamed([2, 0], ended=False, extra=REFUSAL) is None
    assert "came too late" in streamed([2, 0, 2], ended=False, extra=REFUSAL)
    assert "came too late" in streamed([2, 0], extra=REFUSAL)
    assert "no error was raised" in streamed([2, 0])


def test_samples_from_a_copy_at_an_earlier_epoch_are_counted():
    fresh = IDS_PER_EPOCH
    assert said(sources.source_knows_the_epoch(history([[0, 1]], [[fresh, fresh + 1]]))) is None
    message = said(sources.source_knows_the_epoch(history([[0, 1]], [[fresh, 1]])))
    assert "set_epoch(1), 1 of 2 samples came from a copy that was still at epoch 0" in message


def test_a_repeat_of_a_transforms_own_numbers_says_between_whom():
    def found(*epochs):
        steps = [[[sample(id, pid=pid, random=(number,)) for id, pid, number in each]] for each in epochs]
        return said(sources.own_numbers_differ(history(*steps, scenario=OwningGenerator(generator="torch"))))

    assert found([(0, 10, 5), (1, 11, 6)], [(0, 10, 7)]) is None
    assert "gave two workers the same" in found([(0, 10, 5), (1, 11, 5)])
    assert "gave epochs 0 and 1 the same" in found([(0, 10, 5)], [(0, 10, 5)])


def test_an_adapter_that_knows_no_streams_may_ask_for_the_length(tmp_path):
    class Older(Adapter):
        def promises(self, setup):
            return Promises(read_ahead=len(setup.source))

    with pytest.raises(Unsupported, match="the feature stream"):
        Streaming(stream="plain").negotiate(Older(), tmp_path)
