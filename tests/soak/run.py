"""Play one sequence on real loaders, and hold each step against the model."""

from collections import Counter
from dataclasses import replace

from tests.soak import blocks
from tests.soak.job import Job
from tests.soak.model import Failure, Ledger, Position, streams
from tests.soak.plan import BlockGraph


def play(loader_class, sequence, patience):
    """The first failure or None, and a count of what happened."""
    run = Run(loader_class, sequence, patience)
    try:
        run.start_afresh(sequence.layout)
        for name, *arguments in sequence.steps:
            run.tally[name] += 1
            getattr(run, name)(*arguments)
        run.finish()
        run.job.shutdown()
    except Failure as failure:
        return failure.with_traceback(None), run.tally
    finally:
        if run.job is not None:
            run.job.end()
    return None, run.tally


class Run:
    """Any step makes sense after any other, so that a sequence stays valid when it is shrunk."""

    def __init__(self, loader_class, sequence, patience):
        self.loader_class, self.sequence, self.patience = loader_class, sequence, patience
        self.has_blocks = isinstance(sequence.graph, BlockGraph)
        self.ledger = (blocks.Ledger if self.has_blocks else Ledger)(sequence.graph)
        self.tally = Counter({"block pipelines": int(self.has_blocks)})
        self.job = self.checkpoint = None

    def iterate(self, count):
        self._lift()
        self._read(count)

    def iterate_to_last(self):
        """Take the epoch's last step, but do not ask for another."""
        self._lift()
        self._read(max(1, self._left()))

    def finish(self):
        self._lift()
        self._read(self._left() + 1)

    def abandon(self):
        self.open = False

    def peek(self):
        """Look at the first step of an `iter`, then take that back with `set_epoch`."""
        self.abandon()
        self._open()
        start = self.position
        self._read(1)
        if not any(self.position.ended) and start.next_seed is None:  # a new seed begins another epoch
            self.job.call("set_epoch", start.epoch)
            self.job.call("begin")
            self.position = start
            self._read(1)  # or the next `iter` would give this epoch again
            self.tally["peeks undone"] += 1

    def interrupt(self, call):
        """Ranks that keep step can go on only if Ctrl-C finds them all at one step."""
        self._lift()
        if self.position.layout.ranks == 1:
            self.job.call("plan_interrupt", call)
        elif self.sequence.uneven != "keep":
            self.job.call("plan_interrupt", 1, "in_step" if self.has_blocks else "_in_step")
        self._read(min(call, self._left() + 1))
        self.tally["interrupts"] += sum(self.job.call("plan_interrupt").values())

    def keep(self):
        self.iterate(2)
        # For a tensor that this process made, torch itself frees the memory under a view when it shares it.
        self.job.call("keep", self.position.layout.workers > 0 and self.sequence.uneven != "pad")

    def fork(self):
        self.iterate(2)
        self.job.call("fork")

    def pause(self):
        self._open()
        if not self.paused:
            self.job.call("pause")
        self.paused = True
        self._read(1, allowed=0)

    def limit(self, count):
        self._open()
        if count != self.limited:
            self.job.call("limit", count)
        if self.paused:
            self.job.call("resume")
        self.limited, self.paused = count, True
        self._read(count + 1, allowed=count)

    def reseed(self, seed):
        if self.restored and not self.begun:
            self.iterate(1)  # seeding a restored loader with its old seed is by design no reseeding
        self.job.call("seed", seed)
        self.position = replace(self.position, **{"next_seed" if self.begun else "seed": seed})

    def kill(self, rank, victim):
        """The survivors may deliver or raise, but not be wrong. Then the job starts again."""
        self.iterate(1)
        self.job.kill(rank % self.position.layout.processes, victim)
        self.killed = True
        # A worker may have sent all its epoch before it died, so that only the next one can miss it.
        raised = self._read(self._left() + 1)
        if not raised and not (raised := any(error for _, error in self.job.attempt("begin").values())):
            self._enter_epoch()
            raised = self._read(self._left() + 1)
        self.tally["kills that raised"] += raised
        self._go_back()

    def shutdown(self):
        self.start_afresh(self.position.layout)

    def save(self, with_graph):
        self.checkpoint = self.position, list(self.job.call("save", with_graph).values()), with_graph

    def restore(self, from_one_rank):
        if self.checkpoint is None:
            self.save(False)
        self._go_back(from_one_rank)

    def resize(self, layout, from_one_rank):
        self.save(False)
        refusal = self._resume_on(layout, from_one_rank)
        if refusal and (self.sequence.graph.elastic or not self.checkpoint[0].under_way):
            raise Failure("refused", f"a resume on {layout} was refused: {refusal}")
        if self.checkpoint[0].under_way:
            self.tally["resizes refused" if refusal else "resizes in mid-epoch"] += 1
        if refusal:
            self._go_back(from_one_rank)

    def start_afresh(self, layout):
        self._clear_for(layout)
        self.job.call("build", layout)
        self._stand_at(Position(layout, self.sequence.seed).at_start(), restored=False)

    def _clear_for(self, layout):
        """Shut the loader down. Forks are most of the cost, so ranks that can serve again are kept."""
        if self.job is not None:
            self.job.shutdown()
            if self.killed or self.job.mesh != (layout.ranks, layout.replicas):
                job, self.job = self.job, None
                job.end()
        if self.job is None:
            self.job, self.killed = Job(self.loader_class, self.sequence, layout, self.patience), False
            self.tally["jobs of several ranks"] += layout.ranks > 1
            self.tally["jobs with replicas"] += layout.replicas > 1

    def _stand_at(self, position, restored):
        self.position, self.restored, self.begun, self.open = position, restored, False, False

    def _go_back(self, from_one_rank=False):
        if self.checkpoint is None:
            self.start_afresh(self.position.layout)
        elif refusal := self._resume_on(self.checkpoint[0].layout, from_one_rank):
            raise Failure("refused", f"a resume on the same layout was refused: {refusal}")

    def _resume_on(self, layout, from_one_rank):
        saved, states, with_graph = self.checkpoint
        kept_step = len(set(zip(saved.steps, saved.ended, strict=True))) == 1
        self._clear_for(layout)
        given = states[-1] if from_one_rank and kept_step else states
        refusals = self.job.call("restore", layout, given, with_graph)
        self._stand_at(saved.resumed_on(layout), restored=True)
        return next(filter(None, refusals.values()), None)

    def _open(self):
        if not self.open or all(self.position.ended):
            self.job.call("begin")
            self._enter_epoch()

    def _enter_epoch(self):
        position = self.position.next_epoch() if self.begun else self.position
        self.position = replace(position, seed=object()) if position.seed is None else position
        if self.has_blocks:
            self.streams = blocks.streams(self.sequence.graph, self.position)
        else:
            self.streams = streams(self.sequence.graph, self.sequence.uneven, self.position)
        self.begun, self.open, self.paused, self.limited = True, True, False, None

    def _lift(self):
        self._open()
        if self.limited is not None:
            self.job.call("limit", None)
        if self.paused:
            self.job.call("resume")
        self.limited, self.paused = None, False

    def _left(self):
        return max(len(stream) - done for stream, done in zip(self.streams, self.position.steps, strict=True))

    def _read(self, count, allowed=None):
        """Ask each rank for `count` steps, of which a limit or a pause allows only some.

        Returns whether a rank raised, which it may do only after a kill.
        """
        allowed = count if allowed is None else allowed
        steps, ended = list(self.position.steps), list(self.position.ended)
        answers = self.job.call("read", count)
        for index, (got, stop) in answers.items():
            rank = index // self.position.layout.replicas
            steps[rank] = self.position.steps[rank]
            due = self.streams[rank][steps[rank] :][:allowed]
            for number, (step, delivery) in enumerate(zip(due, got, strict=False), steps[rank]):
                self._compare(step, *delivery, f"rank {rank}, epoch {self.position.epoch}, step {number}")
            raised = stop not in (None, "stop")
            if raised and not self.killed:
                raise Failure("crash", f"rank {rank} raised in next:\n{stop}")
            if len(got) > len(due) or (len(got) < len(due) and not raised):
                message = (
                    f"rank {rank} got {len(got)} steps from step {steps[rank]} on, but {len(due)} were due"
                )
                raise Failure("wrong count", message)
            steps[rank] += len(got)
            ended[rank] |= len(due) < allowed
        self.position = replace(self.position, steps=tuple(steps), ended=tuple(ended))
        return any(stop not in (None, "stop") for _, stop in answers.values())

    def _compare(self, step, padded, samples, where):
        if (len(samples), padded) != (len(step.places), step.padded):
            got, due = f"{len(samples)} samples, {padded=}", f"{len(step.places)}, padded={step.padded}"
            raise Failure("wrong sample", f"{where} has {got} instead of {due}")
        try:
            for place, (sample_id, draw) in zip(step.places, samples, strict=True):
                self.ledger.enter(self.position, place, sample_id, draw)
        except Failure as failure:
            raise Failure(failure.kind, f"{where}: {failure.message}") from None
        self.tally["samples"] += len(samples)
