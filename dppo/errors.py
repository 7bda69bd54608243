"""The errors that dppo explains itself, and the exit codes."""

from collections.abc import Iterable
from difflib import get_close_matches

from dppo.credentials import scrubbed

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_RESUMABLE = 75
# What other libraries and earlier releases call dppo's options. By spelling, learning_rate is nearest to target_rate.
_OTHER_NAMES = {
    "learning_rate": "lr",
    "total_timesteps": "steps",
    "buffer_size": "replay_size",
    "learning_starts": "warmup_steps",
    "batch_size": "minibatches",
    "tau": "target_rate",
    "lam": "gae_lambda",
    "numpy_path": "kernels",
    "no_numpy_path": "no_kernels",
}


class InputError(ValueError):
    """The user asked for something that can't be done. The message is complete without a traceback."""

    def __str__(self) -> str:
        return scrubbed(super().__str__())

    def advise(self, sentence: str) -> None:
        """Ends the message with a cure that only the caller knows of."""
        self.args = (f"{str(self).rstrip('.')}. {sentence}",)


class MakeEnvError(InputError):
    """The env's code was found, and raised when it was asked for an env."""


class MissingModelError(InputError):
    """A robot's model file is not where it was said to be."""


class UnfitStateError(InputError):
    """An env's saved state is that of the same task in another simulation. Its episodes can only begin anew."""


class TrainingError(RuntimeError):
    """A run can't go on, for a cause that the message names."""

    def __str__(self) -> str:
        return scrubbed(super().__str__())


class NonFiniteError(TrainingError):
    """A NaN or an infinity came from an env or arose in the update."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to append that offers the nearest known word, or nothing if none is near."""
    by_lower = {name.lower(): name for name in known}
    word = word.lower()
    if ours := _OTHER_NAMES.get(word.removeprefix("--").replace("-", "_")):
        word = next((name for name in (ours, f"--{ours.replace('_', '-')}") if name in by_lower), word)
    nearest = get_close_matches(word, by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]}?" if nearest else ""
