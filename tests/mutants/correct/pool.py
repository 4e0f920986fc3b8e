"""Worker processes that answer one request at a time, for ProcessLoader."""

import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections import deque
from contextlib import suppress
from multiprocessing.connection import wait


class Pool:
    """Each step is a method, so that a mutant can break one."""

    def __init__(self, work, setup):
        self.timeout = setup.timeout
        self.connections, self.processes = [], []
        self.owed = deque()
        context = multiprocessing.get_context(setup.start_method)
        try:
            for index in range(setup.workers):
                self.start_worker(context, work, index)
        except BaseException:
            self.close()
            raise

    def start_worker(self, context, work, index):
        ours, theirs = context.Pipe()
        self.connections.append(ours)
        # `start` blocks for ever if a new interpreter dies with much of its arguments unread.
        inherited = work if context.get_start_method() == "fork" else None
        with theirs:
            process = context.Process(target=type(self).enter, args=(inherited, theirs, index), daemon=True)
            process.start()
        self.processes.append(process)
        if inherited is None:
            ours.send(work)

    @classmethod
    def enter(cls, work, connection, index):
        cls.serve(work or connection.recv(), connection, index)

    @classmethod
    def serve(cls, work, connection, index):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        cls.watch_parent()
        while True:
            task = connection.recv()
            try:
                answer = cls.encode(work(task, index))
            except Exception as error:
                answer = cls.encode_error(error)
            connection.send_bytes(answer)

    @classmethod
    def watch_parent(cls):
        def leave_with_parent():
            multiprocessing.parent_process().join()
            os._exit(0)

        threading.Thread(target=leave_with_parent, daemon=True).start()

    @classmethod
    def encode(cls, batch):
        return pickle.dumps((batch, None))

    @classmethod
    def encode_error(cls, error):
        trace = "".join(traceback.format_exception(error))
        try:
            return pickle.dumps((None, (type(error), (str(error),), trace)))
        except Exception:
            return pickle.dumps((None, (RuntimeError, (repr(error),), trace)))

    def rebuild_error(self, kind, args, trace):
        error = kind.__new__(kind)
        error.args = args
        error.add_note(trace)
        return error

    def submit(self, index, task):
        with suppress(OSError):  # a death is reported when its answer is awaited
            self.connections[index].send(task)
        self.owed.append(index)

    def receive(self, index):
        connection = self.connections[index]
        ready = wait([connection, self.processes[index].sentinel], self.timeout)
        if not ready:
            raise TimeoutError(f"worker {index} gave nothing for {self.timeout} s")
        try:
            if connection.poll():
                return connection.recv_bytes()
        except (EOFError, OSError):
            pass
        raise RuntimeError(f"worker {index} died")

    def result(self):
        batch, failure = pickle.loads(self.receive(self.owed[0]))
        self.owed.popleft()  # only now: after Ctrl-C in the wait, the answer is still owed
        if failure is not None:
            raise self.rebuild_error(*failure)
        return batch

    def drain(self):
        while self.owed:
            self.receive(self.owed.popleft())

    def close(self):
        for process in self.processes:
            process.kill()
            process.join()
            process.close()
        for connection in self.connections:
            connection.close()
        self.connections, self.processes = [], []
