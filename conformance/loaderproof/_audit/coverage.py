"""What an audit read, and what lay outside it."""

from collections.abc import Iterator

from loaderproof._audit.data import AuditData
from loaderproof_reports._text import count, listing


def covered(data: AuditData) -> str:
    epochs = [*data.epochs, *(epoch for run in data.further for epoch in run)]
    tokens = sum(epoch.tokens for epoch in epochs)
    amount = count(tokens, "token") if tokens else count(sum(epoch.size for epoch in epochs), "sample")
    ranks = listing(sorted({epoch.world_size for epoch in epochs}) or [data.world_size])
    # An epoch that a restart cut in two was recorded as two.
    restarted = data.recorded is not None and len(data.runs) > 1
    passes = count(len(epochs), "whole or partial epoch" if restarted else "epoch")
    read = f"{amount} in {passes} on {ranks} rank{'s' * (ranks != '1')}"
    if data.recorded is not None:
        return f"{read}, over {count(len(data.runs), 'start')} of the job"
    if data.breakdown is not None:
        return f"{read}, until the loader broke down"
    seeds = (
        count(max(len(data.further), 1), "seed") if data.seeded else "no seed, since the factory takes none"
    )
    parts = [
        read,
        f"up to {count(max(map(len, [*data.runs, *data.further]), default=0), 'epoch')} in a row",
        seeds,
    ]
    parts += ["one node and several"] * (data.other_nodes is not None)
    parts += [count(len(data.resumes), "resume")] * bool(data.resumes)
    return "; ".join(parts)


def outside(data: AuditData) -> list[str]:
    """What nobody asked for, or what does not apply as far as the audit can see. Each names how to ask."""
    return [] if data.evaluation else list(_outside(data))


def _outside(data: AuditData) -> Iterator[str]:
    options = data.options
    if data.recorded is None:
        yield (
            "the training loop, such as its calls of set_epoch and its checkpoints (loaderproof watch -- "
            "COMMAND)"
        )
        if not data.uninterrupted and "CKPT-01" not in data.omitted and not options.evaluation:
            yield "resumes (give the loader state_dict and load_state_dict, or watch the job and its restart)"
        elif data.resumes:
            yield "random numbers after a resume (loaderproof check --only CKPT-07)"
            points = {resumed.point for resumed in data.resumes}
            if options.fixed_size:
                yield "a resume with other numbers of ranks or workers (leave out --fixed-size)"
            elif "ELASTIC-03" not in data.omitted and not points >= {"ranks", "workers"}:
                yield (
                    "a resume with other numbers of both ranks and workers (--world-size 2 --workers 2, "
                    "and take num_workers)"
                )
        if data.world_size == options.replicas:
            yield "several shards and nodes (raise --world-size)"
        if not options.held_out and not options.evaluation:
            yield "leaks into validation (--held-out FILE.py:factory)"
    else:
        if len(data.runs) < 2:
            yield "resumes (restart the job with the same " + ("--out)" if data.watched else "folder)")
        else:
            yield "whether a restart draws what an uninterrupted job would (compare their losses)"
        yield "other seeds, world sizes and nodes (loaderproof audit FILE.py:factory)"
        if data.by == "index":
            yield "samples that the dataset swaps or the collate function drops (--id KEY)"
        if not data.watched:
            yield "random numbers and leaks into validation (loaderproof watch -- COMMAND)"
        elif not data.held_out:
            yield (
                "leaks into validation (no loader for it was seen that knows its samples in the same way; "
                "give --id)"
            )
    if options.replicas == 1 and data.world_size > 1:
        yield "model parallelism (--replicas N)"
    if not options.evaluation:
        yield "exact counts for validation (--evaluation)"
    if not data.stride:
        yield "tokens within packed rows (--tokens KEY)"
