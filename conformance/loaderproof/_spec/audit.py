"""The rules of an audit: the suite's requirements, and those that concern a user's data and no library."""

from loaderproof._spec import REQUIREMENTS, Requirement

_OWN = {
    "DATA-01": (
        "gives every rank the same dataset, where a sampler divides its indices",
        "The ranks' shards overlap, and one rank trains on what another holds out.",
    ),
    "DATA-02": (
        "keeps the held-out samples out of training",
        "Validation measures memory, so the model looks better than it is.",
    ),
    "DATA-03": (
        "gives the ranks of one model replica the same batches, step by step",
        "The parts of one model work on different inputs, or on labels that belong to other inputs.",
    ),
    "DATA-04": (
        "gives each class or source the same share on several ranks as on one",
        "The job trains on another mixture than the one that was set and tested.",
    ),
    "DATA-05": (
        "lets no shuffled source replay its own sequence or another's",
        "The same samples meet again and again, so the data is less varied than it seems.",
    ),
}
OWN_REQUIREMENTS = {id: Requirement(id, "must", title, effect) for id, (title, effect) in _OWN.items()}
ALL_REQUIREMENTS = REQUIREMENTS | OWN_REQUIREMENTS
