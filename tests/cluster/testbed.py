"""Two hosts in network namespaces, joined to each other and to nothing else, and a SLURM on them."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.cluster.jobs import wait_until

_ENTER = """#!/bin/sh
# enter HOST COMMAND...
exec ip netns exec "$1" unshare --uts --ipc sh -c \\
    'mount --bind {folder}/hosts /etc/hosts && mount -t tmpfs tmpfs /dev/shm &&
    hostname "$0" && exec "$@"' "$@"
"""
_SSH = """#!/bin/sh
# Stands in for ssh: ssh [-OPTION...] HOST COMMAND...
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
exec {folder}/enter "$host" sh -c "$*"
"""
_SLURM_CONF = """ClusterName=dppo
SlurmctldHost={first}
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
TmpFS={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
ReturnToService=2
NodeName={first},{second} CPUs=2 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


class Hosts:
    def __init__(self):
        stem = f"dppo{secrets.token_hex(3)}"
        self.names = (f"{stem}a", f"{stem}b")
        self.folder = Path(tempfile.mkdtemp(prefix="dppo-hosts-"))  # short, for the sockets in it
        self.folder.chmod(0o755)
        self.ssh = self.folder / "ssh"
        self.made = []

    def start(self):
        addresses = {name: f"10.213.0.{number}" for number, name in enumerate(self.names, 1)}
        lines = ["127.0.0.1 localhost\n", *(f"{address} {name}\n" for name, address in addresses.items())]
        (self.folder / "hosts").write_text("".join(lines))
        for name, text in (("enter", _ENTER), ("ssh", _SSH)):
            (self.folder / name).write_text(text.format(folder=self.folder))
            (self.folder / name).chmod(0o755)
        for name in self.names:
            _ip(f"netns add {name}")
            self.made.append(name)
        _ip(f"-n {self.names[0]} link add eth0 type veth peer name eth0 netns {self.names[1]}")
        for name, address in addresses.items():
            _ip(f"-n {name} address add {address}/24 dev eth0")
            _ip(f"-n {name} link set lo up")
            _ip(f"-n {name} link set eth0 up")
        wait_until(self._linked, "the link")

    def stop(self):
        for name in self.made:
            for pid in _ip(f"netns pids {name}").split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            _ip(f"netns delete {name}")
        shutil.rmtree(self.folder, ignore_errors=True)

    def on(self, index):
        """The prefix of a command that runs on that host."""
        return [self.folder / "enter", self.names[index]]

    @contextlib.contextmanager
    def partitioned(self):
        """Packets vanish, as when a host loses power."""
        _ip(f"-n {self.names[1]} link set eth0 down")
        try:
            yield
        finally:
            _ip(f"-n {self.names[1]} link set eth0 up")
            wait_until(self._linked, "the link")

    @contextlib.contextmanager
    def limited_to(self, bits_per_second):
        """In each direction. The bucket holds two frames, so that a pause saves up next to nothing."""
        bucket = f"root tbf rate {bits_per_second:.0f}bit burst 3100 limit 16mb"
        for name in self.names:
            _ip(f"netns exec {name} tc qdisc add dev eth0 {bucket}")
        try:
            yield
        finally:
            for name in self.names:
                _ip(f"netns exec {name} tc qdisc delete dev eth0 root")

    def _linked(self):
        return all("state UP" in _ip(f"-n {name} link show eth0") for name in self.names)


class Slurm:
    """Its daemons live on the hosts and end with them."""

    def __init__(self, hosts):
        self.hosts = hosts
        self.variables = {"SLURM_CONF": str(hosts.folder / "slurm.conf")}

    def start(self):
        folder, (first, second) = self.hosts.folder, self.hosts.names
        for name in ("state", first, second):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text(_SLURM_CONF.format(folder=folder, first=first, second=second))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        files = {
            "key-file": "key",
            "socket": "socket",
            "pid-file": "pid",
            "log-file": "log",
            "seed-file": "seed",
        }
        self.run("munged", "--force", *(f"--{option}={folder}/munge.{end}" for option, end in files.items()))
        self.run("slurmctld", "-c")
        for index, name in enumerate(self.hosts.names):
            self.run("slurmd", "-c", "-N", name, host=index)
        wait_until(lambda: self.run("sinfo", "--noheader", "--format=%D %t") == "2 idle", "two idle nodes")

    def run(self, *command, host=0, cwd=None, **variables):
        done = subprocess.run(
            [*self.hosts.on(host), *command],
            env={**os.environ, **self.variables, **variables},
            cwd=cwd,
            capture_output=True,
            errors="replace",
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def field(self, job, name):
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}:500")

    def wait_for_end(self, job):
        ended = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"}
        wait_until(lambda: set(self.field(job, "State").split()) <= ended, f"the end of job {job}", pause=0.3)
        return self.field(job, "State")

    def cancel_all(self):
        self.run("scancel", "--partition=main")
        wait_until(lambda: not self.run("squeue", "--noheader"), "an empty queue", pause=0.3)


def _ip(arguments):
    return subprocess.run(["ip", *arguments.split()], check=True, capture_output=True, text=True).stdout
