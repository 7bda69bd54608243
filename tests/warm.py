"""Starts Python processes by forking one that has imported torch, which is most of a short job's cost.

They are real processes, with their own signals, children and exit codes. Under mpiexec, a small process stands in
for each rank and lends it its connection. The launcher then isn't the rank's parent, so tests of faults start cold.
"""

import functools
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile

TRY_WORKERS = "DPPO_TEST_TRIES_WORKERS"
_MOST_BYTES = 1 << 20
_ENVIRONMENT = dict(os.environ)


class WarmProcess:
    """As much of subprocess.Popen as the tests use. It runs `python ARGUMENTS` in a session of its own."""

    def __init__(self, arguments, cwd, environment, descriptors, address=None):
        """`descriptors` become its standard output, its standard error and, for a rank, its PMI_FD."""
        self.args, self.returncode = [str(word) for word in arguments], None
        self.server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.server.connect(address or server_address())
        request = json.dumps([self.args, str(cwd or os.getcwd()), dict(environment)]).encode()
        socket.send_fds(self.server, [request], descriptors)
        self.pid = int(self.server.recv(32))

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self.server], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self.server:
                self.returncode = int(self.server.recv(32))
        return self.returncode

    def poll(self):
        try:
            return self.wait(0)
        except subprocess.TimeoutExpired:
            return None

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def warm_rank():
    """The command that MPICH's mpiexec takes in place of `python`."""
    return [sys.executable, "-SP", __file__, "rank", server_address()]


@functools.cache
def server_address():
    """The server ends when this process does. Its environment is the session's, whatever a test has patched."""
    folder = tempfile.TemporaryDirectory(prefix="dppo-warm-")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address := f"{folder.name}/socket")
        listener.listen(64)
        command = [sys.executable, "-P", __file__, "server", str(listener.fileno())]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, env=_ENVIRONMENT, pass_fds=[listener.fileno()]
        )
    server_address.kept = folder, process
    return address


def skip_trials_for_workers():
    """A trial in a new process takes longer than a tiny run. A test gets the real one by setting TRY_WORKERS."""
    from dppo.envs.workers import choice

    try_env, by_pace = choice._from_a_worker, choice._by_pace

    def only_if_asked(factory, *arguments):
        is_asked = factory.config.env_workers or TRY_WORKERS in os.environ
        return try_env(factory, *arguments) if is_asked else choice.Workers()

    def whatever_the_load(*arguments, **keywords):
        return by_pace(*arguments, **keywords) if TRY_WORKERS in os.environ else choice.Workers()

    choice._from_a_worker, choice._by_pace = only_if_asked, whatever_the_load


def _serve(listener):
    """Returns only in a new process, with its arguments."""
    gc.disable()
    import pytest  # noqa: F401

    import dppo.api
    import dppo.launch.job  # noqa: F401

    skip_trials_for_workers()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while 0 not in select.select([0, listener], [], [])[0]:
        client = listener.accept()[0]
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            request, descriptors, *_ = socket.recv_fds(client, _MOST_BYTES, 3)
            if pid := os.fork():
                _mind(pid, client, descriptors)
            return _become(client, descriptors, *json.loads(request))
        client.close()
    os._exit(0)


def _mind(pid, client, descriptors):
    """The new process's parent reports its exit code, and kills it if its client has gone."""
    try:
        for descriptor in descriptors:
            os.close(descriptor)
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            if select.select([client], [], [], 0.01)[0]:
                os.kill(pid, signal.SIGKILL)
        client.send(b"%d" % os.waitstatus_to_exitcode(ended[1]))
    finally:
        os._exit(0)


def _become(client, descriptors, arguments, cwd, environment):
    os.setsid()
    with client:
        client.send(b"%d" % os.getpid())
    for stream, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), *descriptors[:2])):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment | ({"PMI_FD": str(descriptors[2])} if descriptors[2:] else {}))
    sys.modules["numpy"].random.seed()  # as in a new process, so that code which draws from it is found out
    sys.modules["torch"].seed()
    return arguments


def _run(arguments):
    """As the interpreter reads `[-P] (-m MODULE | -c CODE | FILE) ARGUMENTS`."""
    is_safe = arguments[0] == "-P"
    first, *rest = arguments[is_safe:]
    home = os.getcwd() if first in ("-m", "-c") else os.path.dirname(os.path.abspath(first))
    sys.path[:0] = filter(None, [home * (not is_safe), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    if first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        sys.modules["__main__"] = main = type(sys)("__main__")
        exec(rest[0], vars(main))
    else:
        sys.argv = [first, *rest]
        runpy.run_path(os.path.abspath(first), run_name="__main__")


if __name__ == "__main__":
    role, place, *words = sys.argv[1:]
    if role == "rank":
        code = WarmProcess(words, None, os.environ, [1, 2, int(os.environ["PMI_FD"])], place).wait()
        sys.exit(code if code >= 0 else 128 - code)
    _run(_serve(socket.socket(fileno=int(place))))
