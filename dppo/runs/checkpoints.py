"""Checkpoints: a folder that appears whole or not at all, written and read by rank 0 alone.

step-N/state.safetensors       what all ranks share, and rank 0's records
step-N/shard-I.safetensors     one for each shard; they pass through rank 0 one at a time
step-N/policy.safetensors      what load_policy needs
step-N/summary.json            what `dppo info` shows
"""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dppo.errors import InputError
from dppo.parallel.watchdog import beat
from dppo.parallel.world import World
from dppo.rollout.shard import Shard, share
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
        shards: Sequence[Shard],
        shard_count: int,
        keep: int,
    ) -> None:
        self.folder, self.lock, self.world = folder, lock, world
        self.shards, self.shard_count, self.keep = shards, shard_count, keep

    def send_shards(self) -> None:
        """The other ranks' part in `save`."""
        for shard in self.shards:
            self.world.send(treefile.encode(shard.state_dict()), 0)

    def save(self, state: Mapping[str, Any], policy: Mapping[str, Any], summary: Mapping[str, Any]) -> None:
        """On rank 0."""
        final = self.folder.checkpoint(summary["steps"])
        draft = self.folder.checkpoints / ".partial"
        self.lock.verify()
        try:
            with writing(final):
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir(parents=True)
                for index, rank in self._hosts():
                    data = (
                        self.world.receive(rank) if rank else treefile.encode(self.shards[index].state_dict())
                    )
                    write_durably(draft / _shard_file(index), data)
                    beat()
                write_durably(draft / STATE, treefile.encode(state))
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

    def load(self) -> tuple[dict[str, Any], list[str]] | None:
        """Collective. Restores the shards from the newest intact checkpoint, if there is one.

        Returns the shared state, and the reasons for which envs had to start new episodes.
        """
        with self.world.agreeing_on_input():
            path = self._newest_intact() if self.world.is_root else None
        data = self.world.broadcast(path and (path / STATE).read_bytes())
        if data is None:
            return None
        mine = []
        for index, rank in self._hosts():
            if path and rank:
                self.world.send((path / _shard_file(index)).read_bytes(), rank)
            elif rank == self.world.rank:
                mine.append((path / _shard_file(index)).read_bytes() if path else self.world.receive(0))
        problems = {
            shard.load_state_dict(treefile.decode(own)) for shard, own in zip(self.shards, mine, strict=True)
        }
        return treefile.decode(data), sorted(filter(None, set().union(*self.world.allgather(problems))))

    def _hosts(self) -> Iterator[tuple[int, int]]:
        """Each shard and the rank that hosts it."""
        for rank in range(self.world.size):
            for index in share(self.shard_count, self.world.size, rank):
                yield index, rank

    def _newest_intact(self) -> Path | None:
        damaged: dict[Path, str] = {}
        for path in self.folder.checkpoints_newest_first():
            try:
                for name in (STATE, POLICY, *map(_shard_file, range(self.shard_count))):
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


def _shard_file(index: int) -> str:
    return f"shard-{index:04d}.safetensors"
