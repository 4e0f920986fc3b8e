"""The counts behind the picture on an audit's page."""

from loaderproof._audit.data import Resumed
from loaderproof._audit.results import Audited
from tests.audit.built import audit_data, epoch

DATA = range(96)
EVEN, ODD = DATA[::2], DATA[1::2]


def counted(data):
    epochs = Audited.of("job", data).result({}, []).audit_summary.epochs
    return {e.title: ([(r.delivered, r.repeated) for r in e.ranks], e.repeated, e.lost) for e in epochs}


def test_each_epoch_has_its_own_repeats_and_losses():
    shards = [(EVEN, ODD), (DATA[:48], DATA[24:72]), (EVEN[:24], ODD[:24]), (DATA, DATA)]
    run = [epoch(*ranks, number=number) for number, ranks in enumerate(shards)]
    assert counted(audit_data(DATA, data=DATA, runs=[run, run])) == {
        "epoch 0": ([(48, 0), (48, 0)], 0, 0),
        "epoch 1": ([(48, 24), (48, 24)], 24, 24),
        "epoch 2": ([(24, 0), (24, 0)], 0, 48),
        "epoch 3": ([(96, 96), (96, 96)], 96, 0),
    }


def test_what_is_no_finding_is_not_marked():
    padded = audit_data(range(0, 96, 2), [*range(1, 95, 2), 0], data=range(95))
    assert counted(padded)["epoch 0"] == ([(48, 0), (48, 0)], 0, 0)
    meant = audit_data(DATA, DATA, data=DATA, options={"with_replacement": True})
    assert counted(meant)["epoch 0"] == ([(96, 0), (96, 0)], 0, 0)


def test_a_resume_that_begins_again_has_a_row_of_its_own():
    data = audit_data(EVEN, ODD, data=DATA)
    data.uninterrupted = data.runs[0]
    data.resumes = [Resumed(point="mid-epoch", epoch=0, step=3, epochs=data.runs[1])]
    assert counted(data)["after a resume at step 3 of epoch 0"] == ([(48, 12), (48, 12)], 24, 0)
