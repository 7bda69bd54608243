"""Checkpoints: a folder that appears whole or not at all, written and read by rank 0 alone.

step-N/state.safetensors       what all ranks share, and rank 0's records
step-N/shard-I.safetensors     one for each shard; they pass through rank 0 one at a time
step-N/replay-I-K.safetensors  its algorithm's buffer, in parts that pass likewise
step-N/policy.safetensors      what load_policy needs
step-N/summary.json            what `dppo info` shows
"""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dppo.algorithms.base import Body
from dppo.errors import InputError
from dppo.parallel.watchdog import beat
from dppo.parallel.world import World
from dppo.plugins import explain
from dppo.rollout.shard import share
from dppo.runs import treefile
from dppo.runs.disk import make_folder, move, read_bytes, replace_file, sync_folder, write_durably, writing
from dppo.runs.folder import POLICY, SUMMARY, RunFolder
from dppo.runs.lock import RunLock

STATE = "state.safetensors"
log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(
        self,
        folder: RunFolder,
        lock: RunLock,
        world: World,
        bodies: Sequence[Body],
        shard_count: int,
        keep: int,
    ) -> None:
        self.folder, self.lock, self.world = folder, lock, world
        self.bodies, self.shard_count, self.keep = bodies, shard_count, keep
        self.shard_files: list[int] = []
        """How many files each shard has in the newest checkpoint."""

    def send_shards(self) -> None:
        """The other ranks' part in `save`."""
        for place in range(len(self.bodies[0].shards)):
            for data in self._encoded(place):
                self.world.send(data, 0)
                beat()
            self.world.send(None, 0)

    def save(self, state: Mapping[str, Any], policy: Mapping[str, Any], summary: Mapping[str, Any]) -> None:
        """On rank 0."""
        final = self.folder.checkpoint(summary["steps"])
        draft = self.folder.checkpoints / ".partial"
        self.lock.verify()
        try:
            with writing(final):
                shutil.rmtree(draft, ignore_errors=True)
                make_folder(draft)
                self.shard_files = files = [0] * self.shard_count
                for index, rank in self._hosts():
                    received = iter(partial(self.world.receive, rank), None)
                    for data in received if rank else self._encoded(index):
                        write_durably(draft / _shard_file(index, files[index]), data)
                        files[index] += 1
                        beat()
                write_durably(draft / STATE, treefile.encode({**state, "shard_files": files}))
                write_durably(draft / POLICY, treefile.encode(policy))
                write_durably(draft / SUMMARY, json.dumps(summary, indent=1).encode())
                sync_folder(draft)
                self.lock.verify()
                move(draft, final)
                sync_folder(final.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        self._prune()

    def amend(self, state: Mapping[str, Any], summary: Mapping[str, Any]) -> None:
        """On rank 0, for the newest checkpoint. A resume goes by the state alone, so a kill in between does no harm."""
        path = self.folder.checkpoint(summary["steps"])
        self.lock.verify()
        replace_file(path / SUMMARY, json.dumps(summary, indent=1).encode())
        replace_file(path / STATE, treefile.encode({**state, "shard_files": self.shard_files}))
        sync_folder(path)

    def newest(self) -> Path | None:
        """Collective. The newest intact checkpoint, if there is one."""
        with self.world.agreeing_on_input():
            path = self._newest_intact() if self.world.is_root else None
        agreed: Path | None = self.world.broadcast(path)
        return agreed

    def load(self, path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Collective. Fills the buffers, and returns the shared state and those of this rank's shards."""
        is_root = self.world.is_root
        state = treefile.decode(self.world.broadcast(treefile.encode(_read_state(path)) if is_root else None))
        self.shard_files, mine = state["shard_files"], list[dict[str, Any]]()
        for index, rank in self._hosts():
            if not (is_root or rank == self.world.rank):
                continue
            for part in range(self.shard_files[index]):
                file = path / _shard_file(index, part)
                data = treefile.read_unverified(file) if is_root else self.world.receive(0)
                if rank != self.world.rank:
                    self.world.send(data, rank)
                elif part:
                    body, piece = treefile.decode(data)
                    if (buffer := self.bodies[body].shards[len(mine) - 1].buffer) is None:
                        raise InputError(
                            f"{file} holds a buffer, and the run's algorithm no longer makes one"
                        )
                    buffer.load_part(piece)
                else:
                    mine.append(treefile.decode(data))
                beat()
        return state, mine

    def _prune(self) -> None:
        """What can't be deleted now, such as a file that is open over NFS, gets another try next time."""
        folder = self.folder.checkpoints
        try:
            for old in self.folder.checkpoints_newest_first()[self.keep :]:
                move(old, folder / f".old-{old.name}")  # so that no half-deleted checkpoint is ever seen
            for old in list(folder.glob(".old-*")):
                shutil.rmtree(old, ignore_errors=True)
        except (OSError, InputError) as error:
            log.warning("an old checkpoint could not be deleted: %s", error)

    def _encoded(self, place: int) -> Iterator[bytes]:
        """The files of this rank's shard at `place`."""
        shards = {body.name: body.shards[place] for body in self.bodies}
        try:
            data = treefile.encode({name: shard.state_dict() for name, shard in shards.items()})
        except Exception as error:  # the weights are worth more than the running episodes
            cause = f"saving it raised {explain(error)}"
            log.warning("the checkpoint lacks the env's state, since %s", cause)
            data = treefile.encode({name: shard.state_dict(cause) for name, shard in shards.items()})
        yield data
        for number, shard in enumerate(shards.values()):
            if shard.buffer is not None:
                yield from (treefile.encode((number, part)) for part in shard.buffer.parts())

    def _hosts(self) -> Iterator[tuple[int, int]]:
        """Each shard and the rank that hosts it."""
        for rank in range(self.world.size):
            for index in share(self.shard_count, self.world.size, rank):
                yield index, rank

    def _newest_intact(self) -> Path | None:
        damaged: dict[Path, str] = {}
        for path in self.folder.checkpoints_newest_first():
            try:
                files = treefile.read(path / STATE)["shard_files"]
                of_shards = [_shard_file(i, k) for i, count in enumerate(files) for k in range(count)]
                for name in (POLICY, *of_shards):
                    treefile.read_verified(path / name)
                    beat()
                json.loads(read_bytes(path / SUMMARY))
            except treefile.DamagedFileError as error:
                damaged[path] = str(error)
                continue
            except InputError:
                raise
            except (OSError, ValueError):
                damaged[path] = f"{path / SUMMARY} is damaged"
                continue
            for bad, cause in damaged.items():
                aside = bad.with_name(f"damaged-{bad.name}")
                shutil.rmtree(aside, ignore_errors=True)
                move(bad, aside)
                log.warning("%s. It is kept as %s; resuming from %s.", cause, aside.name, path.name)
            return path
        if damaged:
            raise InputError(
                f"no checkpoint is intact: {'; '.join(damaged.values())}. "
                f"Restore one from a backup, or move {self.folder.checkpoints} away to start again."
            )
        return None


def saved_policies(checkpoint: Path) -> dict[str, dict[str, Any]]:
    """By body."""
    content = treefile.read(checkpoint / POLICY)
    return dict(content.get("bodies", {"": content}))


def planned_steps(checkpoint: Path) -> int:
    """A body's share of the steps that the run was to make."""
    return int(next(iter(saved_policies(checkpoint).values()))["config"]["steps"])


def _read_state(checkpoint: Path) -> Any:
    state = treefile.read(checkpoint / STATE)
    for agent in state["agents"]:
        if "exploration" in agent and "planned_steps" not in agent["exploration"]:  # dppo 0.1.0 left it out
            agent["exploration"]["planned_steps"] = planned_steps(checkpoint)
    return state


def _shard_file(index: int, part: int) -> str:
    return f"replay-{index:04d}-{part:05d}.safetensors" if part else f"shard-{index:04d}.safetensors"
