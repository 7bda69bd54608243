"""Checkpoints: a folder that appears whole or not at all, written and read by rank 0 alone.

step-N/state.safetensors       what all ranks share, and rank 0's records
step-N/shard-I.safetensors     one for each shard; they pass through rank 0 one at a time
step-N/replay-I-K.safetensors  its replay, in parts of bounded size that pass likewise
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
from dppo.rollout.shard import share
from dppo.runs import treefile
from dppo.runs.disk import sync_folder, write_durably, writing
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
                draft.mkdir(parents=True)
                files = [0] * self.shard_count
                for index, rank in self._hosts():
                    for data in (
                        iter(partial(self.world.receive, rank), None) if rank else self._encoded(index)
                    ):
                        write_durably(draft / _shard_file(index, files[index]), data)
                        files[index] += 1
                        beat()
                write_durably(draft / STATE, treefile.encode({**state, "shard_files": files}))
                write_durably(draft / POLICY, treefile.encode(policy))
                write_durably(draft / SUMMARY, json.dumps(summary, indent=1).encode())
                sync_folder(draft)
                self.lock.verify()
                draft.rename(final)
                sync_folder(final.parent)
                for old in self.folder.checkpoints_newest_first()[self.keep :]:
                    old.rename(draft)  # so that no half-deleted checkpoint is ever seen
                    shutil.rmtree(draft)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def load(self) -> tuple[dict[str, Any], list[tuple[str, str]]] | None:
        """Collective. Restores the shards from the newest intact checkpoint, if there is one.

        Returns the shared state, and each env that had to start new episodes with the reason.
        """
        with self.world.agreeing_on_input():
            path = self._newest_intact() if self.world.is_root else None
        data = self.world.broadcast(path and (path / STATE).read_bytes())
        if data is None:
            return None
        state, mine = treefile.decode(data), list[dict[str, Any]]()
        for index, rank in self._hosts():
            for part in range(state["shard_files"][index]) if path or rank == self.world.rank else ():
                data = (path / _shard_file(index, part)).read_bytes() if path else self.world.receive(0)
                if rank != self.world.rank:
                    self.world.send(data, rank)
                elif part:
                    self._load_replay_part(len(mine) - 1, *treefile.decode(data))
                else:
                    mine.append(treefile.decode(data))
                beat()
        # Envs are restored last, since that can take long, and all ranks can do it at once.
        problems = {
            (body.config.env, problem)
            for body in self.bodies
            for shard, own in zip(body.shards, mine, strict=True)
            if (problem := shard.load_state_dict(own[body.name]))
        }
        return state, sorted(set().union(*self.world.allgather(problems)))

    def _encoded(self, place: int) -> Iterator[bytes]:
        """The files of this rank's shard at `place`."""
        yield treefile.encode({body.name: body.shards[place].state_dict() for body in self.bodies})
        for number, body in enumerate(self.bodies):
            if replay := body.shards[place].replay:
                yield from (treefile.encode((number, part)) for part in replay.parts())

    def _load_replay_part(self, place: int, body: int, part: dict[str, Any]) -> None:
        replay = self.bodies[body].shards[place].replay
        assert replay
        replay.load_part(part)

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
                for name in (
                    POLICY,
                    *(_shard_file(i, k) for i, count in enumerate(files) for k in range(count)),
                ):
                    treefile.read_verified(path / name)
                    beat()
                json.loads((path / SUMMARY).read_bytes())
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
                bad.rename(aside)
                log.warning("%s. It is kept as %s; resuming from %s.", cause, aside.name, path.name)
            return path
        if damaged:
            raise InputError(
                f"no checkpoint is intact: {'; '.join(damaged.values())}. "
                f"Restore one from a backup, or move {self.folder.checkpoints} away to start again."
            )
        return None


def _shard_file(index: int, part: int) -> str:
    return f"replay-{index:04d}-{part:05d}.safetensors" if part else f"shard-{index:04d}.safetensors"
