"""Finds and reads saved policies: in a run, a checkpoint or an export, and of one env or several bodies."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dppo import plugins
from dppo.config.bodies import plain_name
from dppo.config.env_arguments import anchored
from dppo.config.files import revealed
from dppo.config.schema import migrated
from dppo.errors import InputError, suggest
from dppo.policy.groups import group_states
from dppo.runs import treefile
from dppo.runs.folder import POLICY, RunFolder
from dppo.runs.settings import check_options_known

EXPORT_FORMAT = 1
State = dict[str, Any]


class Doubt(NamedTuple):
    """About a policy that was taken by default, for lack of a feasible one."""

    text: str
    was_tested: bool


def read_policy_state(
    run: str | Path, checkpoint: str | int | None = None, body: str | None = None, *, trust_code: bool = False
) -> State:
    """What `Policy` is made from. Reading it imports nothing that the file names."""
    states = read_policy_states(run, checkpoint, body, trust_code=trust_code)
    if len(states) > 1:
        raise InputError(
            f"{run} has a policy for each of {', '.join(map(str, states))}. Choose one with --body, or body= in Python."
        )
    return next(iter(states.values()))


def read_policy_states(
    run: str | Path, checkpoint: str | int | None = None, body: str | None = None, *, trust_code: bool = False
) -> dict[str | None, State]:
    """Each body's state by its name; under None, that of a single env or of the body asked for."""
    path = Path(run).expanduser()
    states = _read_states(path, "latest" if checkpoint is None else str(checkpoint), trust_code)
    if checkpoint is None and RunFolder(path).manifest_file.is_file():
        states = _feasible_in_place_of(states, RunFolder(path), trust_code)
    return states if body is None else {None: state_of_body(states, body, path)}


def _feasible_in_place_of(
    latest: dict[str | None, State], folder: RunFolder, trust_code: bool
) -> dict[str | None, State]:
    """Under cost limits, the best of each body that is known to keep them. Where none is, the latest gets a doubt."""
    if not next(iter(latest.values()))["config"]["cost_limit"]:
        return latest
    best = _read_states(folder.path, "best", trust_code) if folder.best_policy.exists() else {}
    was_tested = any(name.endswith("feasible") for name in folder.info().validation or {})
    for body, state in latest.items():
        whose = f"of {body} in {folder.path}" if body else f"of {folder.path}"
        cause = "no validation showed that" if was_tested else "none was tested on enough episodes"
        state["doubt"] = Doubt(
            f"no policy {whose} is known to keep the cost limits: {cause}. The latest may break them.",
            was_tested,
        )
    return latest | {body: state for body, state in best.items() if state.get("feasible")}


def _read_states(path: Path, checkpoint: str, trust_code: bool) -> dict[str | None, State]:
    file, content = _read(path, checkpoint)
    kind = content.get("kind") if isinstance(content, dict) else None
    if not isinstance(kind, str) or kind not in ("policy", "bodies", "export"):
        raise InputError(
            f"{path} holds no policy; name a run folder, a checkpoint, its {POLICY} or an export"
        )
    with malformed_as_damaged(file):
        states: dict[str | None, State]
        if kind == "bodies":
            states = {str(name): state | {"body": str(name)} for name, state in content["bodies"].items()}
            if not states:
                raise InputError(
                    f"{file} holds no body's policy: no validation was shown to keep the cost limits"
                )
        else:
            states = {None: _from_export(content, file) if kind == "export" else content}
        # Trust follows from where the file lies, since a file can claim to be of any kind.
        run_folder = _run_around(file) if kind != "export" else None
        for state in states.values():
            state["config"] = migrated(state["config"])
            check_options_known(state["config"], file)
            state |= {"source": str(file), "trusted": trust_code or bool(run_folder)}
            if run_folder:
                state |= {"config": revealed(state["config"], run_folder.path), "run": str(run_folder.path)}
        return states


def state_of_body(states: dict[str | None, State], body: str, run: str | Path) -> State:
    """One of what `read_policy_states(run)` gave. A lone policy answers to its env's name."""
    if None in states:
        with malformed_as_damaged(run):
            groups = group_states(states[None])
        if groups:
            return _body_named(body, {name: state for name, state in groups.items()})
        _check_own_name(body, states[None], run)
        return states[None]
    return _body_named(body, states)


def name_for_body(file: Path, body: str | None) -> Path:
    """`a.mp4` -> `a-BODY.mp4`"""
    return file if body is None else file.with_stem(f"{file.stem}-{plain_name(body)}")


@contextmanager
def malformed_as_damaged(source: object) -> Iterator[None]:
    """A checksum catches accidents, but anyone can write a file that has the right one."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise treefile.DamagedFileError(f"{source} holds no usable policy ({cause})") from error


def _read(path: Path, checkpoint: str) -> tuple[Path, Any]:
    if not path.exists():
        raise InputError(f"{path} is not a run folder or a policy file: it doesn't exist")
    if not (path.is_file() or (path / POLICY).is_file()):
        return _read_from_run(RunFolder(path), checkpoint)
    if checkpoint != "latest":
        raise InputError(f"{path} holds one checkpoint; to choose {checkpoint!r}, name the run's folder")
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path} is for an ONNX runtime; dppo opens runs, checkpoints and its own exports")
    file = path if path.is_file() else path / POLICY
    return file, treefile.read(file)


def _read_from_run(folder: RunFolder, checkpoint: str) -> tuple[Path, Any]:
    manifest, kept = folder.require_manifest(), folder.checkpoints_newest_first()
    if checkpoint == "best":
        if not folder.best_policy.exists():
            cause = "was shown to keep the cost limits" if manifest["config"]["cost_limit"] else "has run"
            raise InputError(f"{folder.path} has no best checkpoint: no validation {cause}")
        return folder.best_policy, treefile.read(folder.best_policy)
    if not kept:
        raise InputError(f"{folder.path} has no checkpoint yet")
    if checkpoint != "latest":
        if not checkpoint.isdecimal() or folder.checkpoint(int(checkpoint)) not in kept:
            steps = ", ".join(path.name[5:].lstrip("0") for path in kept)
            raise InputError(
                f"{folder.path} has no checkpoint {checkpoint!r}; choose from latest, best, {steps}"
            )
        kept = [folder.checkpoint(int(checkpoint))]
    for path in kept[:-1]:
        try:
            return path / POLICY, treefile.read(path / POLICY)
        except treefile.DamagedFileError as error:
            warnings.warn(f"{error}; using the checkpoint before it", stacklevel=6)
    return kept[-1] / POLICY, treefile.read(kept[-1] / POLICY)


def _run_around(file: Path) -> RunFolder | None:
    file = file.absolute()
    checkpoints = file.parent.parent if file.name == POLICY else file.parent
    folder = RunFolder(checkpoints.parent)
    return folder if checkpoints == folder.checkpoints and folder.manifest_file.is_file() else None


def _from_export(content: State, file: Path) -> State:
    """An export names code by relative paths, which are looked for beside it and in the working directory."""
    treefile.check_format(int(content["format"]), EXPORT_FORMAT, f"the export {file}")
    state, folder = content["policy"], file.absolute().parent
    config = dict(state["config"])
    for name in ("env", "encoder", "algo", "optimizer", "curiosity", "curiosity_optimizer"):
        config[name] = config[name] and plugins.anchor(config[name], folder)
    config["wrappers"] = tuple(plugins.anchor(text, folder) for text in config["wrappers"])
    config["env_kwargs"] = anchored(config["env_kwargs"], folder)
    return dict(state, config=config, import_folder=str(folder))


def _body_named(body: str, states: dict[str | None, State]) -> State:
    if body in states:
        return states[body]
    names = [str(name) for name in states]
    file = Path(states[names[0]]["source"])
    is_best = file.name == RunFolder(file.parent).best_policy.name
    note = " A body has no best policy until one is shown to keep the cost limits." * is_best
    raise InputError(f"{file} has no body {body!r}.{suggest(body, names)} It has {', '.join(names)}.{note}")


def _check_own_name(body: str, state: State, path: str | Path) -> None:
    env = state["config"]["env"]
    name = plugins.Reference.parse(env).name
    own_names = env, name, plain_name(name), state.get("body")
    if body not in own_names and plugins.anchor(body, Path.cwd()) != env:
        raise InputError(
            f"{path} has no body {body!r}: its one policy is that of {state.get('body') or name}"
        )
