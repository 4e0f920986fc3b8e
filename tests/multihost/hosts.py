"""Test hosts made of Linux namespaces, which reach each other and nothing else.

A shell that waits on a pipe from this process holds each set of namespaces. When the pipe closes, however
this process ends, the kernel ends all that runs on the host and removes the namespaces.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

DEADLINE = 300  # only ever reached by a hang
JOBS = Path(__file__).with_name("jobs")

_HOST = ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
_FURNISH = """
echo "$1" > /proc/sys/kernel/hostname
mount --bind "$2/$1" "$2/tmp"
mount -t tmpfs tmpfs /dev/shm
for name in hosts nsswitch.conf resolv.conf; do
    if [ -e "/etc/$name" ]; then mount --bind "$2/$name" "/etc/$name"; fi
done
"""


def why_no_hosts():
    if sys.platform != "linux":
        return "test hosts need Linux"
    if missing := [tool for tool in ("ip", "unshare", "nsenter", "mount") if not shutil.which(tool)]:
        return f"test hosts need {', '.join(missing)}: install iproute2 and util-linux"
    links = "ip link add switch type bridge && ip link add host1 type veth peer name eth0"
    tried = subprocess.run(["unshare", *_HOST, "sh", "-c", links], capture_output=True, text=True)
    return (
        f"namespaces are not allowed here, so run as root: {tried.stderr.strip()}"
        if tried.returncode
        else None
    )


class Namespaces:
    def __init__(self, kinds, script="", *arguments):
        command = ["unshare", *kinds, "sh", "-ec", f"{script}\necho ready; read -r line", "sh", *arguments]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline() == b"ready\n", "the namespaces could not be made"
        self.paths = Path(f"/proc/{self.holder.pid}/ns")

    def ip(self, *commands):
        command = ["nsenter", f"--net={self.paths}/net", "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(commands), text=True, check=True)

    def processes(self):
        found, own = [], os.readlink(self.paths / "net")
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                found += [process] * (os.readlink(f"/proc/{process.pid}/ns/net") == own)
        return found

    def close(self):
        if self.holder.returncode is None:
            self.holder.communicate(timeout=DEADLINE)


class Host(Namespaces):
    """`folder` is where the test finds the files that the host sees in `network.tmp`."""

    def __init__(self, network, name, address):
        self.network, self.name, self.address = network, name, address
        self.folder, self.log = network.root / name, network.root / f"{name}.log"
        self.folder.mkdir()
        self.started = []
        super().__init__(_HOST, _FURNISH, name, network.root)

    def plug_in(self):
        self.network.switch.ip(f"link add {self.name} type veth peer name eth0 netns {self.holder.pid}")
        self.ip("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up")
        self.rejoin()

    def cut_off(self):
        """Its packets vanish. Its link stays up, so no program on either side is told."""
        self.network.switch.ip(f"link set {self.name} nomaster")

    def rejoin(self):
        self.network.switch.ip(f"link set {self.name} master switch up")

    def die(self):
        """As in a power cut, which closes no connection."""
        self.cut_off()
        self.close()

    def start(self, *command, **variables):
        kinds = {"net": "net", "mount": "mnt", "uts": "uts", "pid": "pid_for_children"}
        enter = ["nsenter", *(f"--{kind}={self.paths / name}" for kind, name in kinds.items())]
        tmp = str(self.network.tmp)
        outer = {k: v for k, v in os.environ.items() if not k.upper().endswith(("_PROXY", "_IFNAME"))}
        with self.log.open("a") as log:
            self.started.append(
                subprocess.Popen(
                    [*enter, "env", "-C", tmp, *map(str, command)],
                    env=outer | {"TMPDIR": tmp, "HOME": tmp, "OMP_NUM_THREADS": "1", **variables},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            )
        return self.started[-1]

    def run(self, *command, **variables):
        return self.start(*command, **variables).wait(DEADLINE)

    def close(self):
        super().close()
        for process in self.started:
            process.wait(DEADLINE)


class Network(contextlib.ExitStack):
    """Hosts on one bridge, which has a namespace of its own. All of them see the folder `shared`."""

    def __init__(self):
        super().__init__()
        # Not pytest's folder, whose path is too long for the Unix sockets that Ray puts into it.
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="hosts")))
        self.tmp, self.shared, self.hosts = self.root / "tmp", self.root / "shared", []

    def build(self, count):
        self.tmp.mkdir()
        self.shared.mkdir()
        addresses = {f"host{number}": f"10.77.0.{number}" for number in range(1, count + 1)}
        lines = [f"{address} {name}\n" for name, address in {"localhost": "127.0.0.1", **addresses}.items()]
        (self.root / "hosts").write_text("".join(lines))
        (self.root / "nsswitch.conf").write_text("hosts: files\n")
        (self.root / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        self.switch = self.enter_context(contextlib.closing(Namespaces(["--net"])))
        self.switch.ip("link add switch type bridge", "link set switch up")
        for name, address in addresses.items():
            self.hosts.append(self.enter_context(contextlib.closing(Host(self, name, address))))
            self.hosts[-1].plug_in()
        return self.hosts

    def processes(self):
        living = [each for each in (self.switch, *self.hosts) if each.holder.returncode is None]
        return [process for each in living for process in each.processes()]

    def wait_for(self, names, processes):
        """Until the processes have written these files into the shared folder."""
        give_up = time.monotonic() + DEADLINE
        while True:
            failed = [process.args for process in processes if process.poll() is not None]
            if all((self.shared / name).exists() for name in names):
                return
            assert not failed, "ended too early"
            assert time.monotonic() < give_up, f"{names} did not appear"
            time.sleep(0.05)


def torchrun(ranks_by_host, *job, port=29500, before=lambda host: (), **variables):
    """Starts the job on each host, behind the command that `before` gives."""
    master = ["--master-addr", next(iter(ranks_by_host)).address, "--master-port", port]
    return [
        host.start(
            *before(host),
            *(sys.executable, "-m", "torch.distributed.run", "--nnodes", len(ranks_by_host)),
            *("--node-rank", number, "--nproc-per-node", ranks, *master, *job),
            **variables,
        )
        for number, (host, ranks) in enumerate(ranks_by_host.items())
    ]


def exit_codes(processes):
    return [process.wait(DEADLINE) for process in processes]
