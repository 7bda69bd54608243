"""The fingerprint of the user's own code: the files that a config names, and the local modules that they import."""

import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from dppo import objects
from dppo.config.schema import CODE_OPTIONS, OPTIONS, Config
from dppo.credentials import hidden
from dppo.errors import InputError
from dppo.plugins import Reference, import_folders
from dppo.runs import syntax

Fingerprint = dict[str, dict[str, Any]]
"""By a name that survives a move of the project: the `digest`, the `file`, and the `names` that the run takes."""

_NOT_THE_USERS = (Path(__file__).resolve().parents[1], Path(sysconfig.get_path("stdlib")).resolve())
_imported: dict[Path, bytes] = {}
"""What the files held when this process first used them."""
_used_together: set[frozenset[Path]] = set()


def fingerprint(config: Config) -> Fingerprint:
    """Of one body. Call it once the env's code is imported, so that an id leads to its entry point."""
    roots: dict[Path, set[str]] = {}
    found: Fingerprint = {}
    for reference in _references(config):
        for file, name in _places_of(reference):
            roots.setdefault(file.resolve(), set()).add(name)
        if reference.source == "__main__" and reference.given:  # a notebook has no file
            found[reference.name] = {"digest": objects.digest(reference.given.value)[:16]}
        if registration := _registration(reference):
            found[f"the registration of {reference.name}"] = {"digest": registration}
    # A file that others import may be asked for any of its names.
    files: dict[Path, frozenset[str] | None] = {
        file: frozenset(names) for file, names in roots.items() if _is_local(file)
    }
    waiting = list(files)
    while waiting:
        file = waiting.pop()
        for other in _imports_of(file, syntax.read(_source(file), files[file])):
            if other != file and files.get(other, ()) is not None:
                files[other] = None
                waiting.append(other)
    _used_together.add(frozenset(files))
    for file, names in files.items():
        label = _label(file)
        while label in found:
            label += "'"
        digest = syntax.read(_source(file), names).digest
        ordered = None if names is None else sorted(names)
        found[label] = {"digest": digest, "file": str(file), "names": ordered}
    return found


def digests(of: Fingerprint) -> dict[str, str]:
    """The digests alone, since a file that is shared must hold no paths."""
    return {label: entry["digest"] for label, entry in of.items()}


def changed(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A file comes or goes only through a change in another, which is then named."""
    return sorted(label for label in before.keys() & now.keys() if before[label] != now[label])


def edited_files(by_body: Mapping[str, Fingerprint]) -> list[str]:
    """The recorded files that have since been edited in place. It imports none of them."""
    edited = set()
    for label, entry in (pair for recorded in by_body.values() for pair in recorded.items()):
        with suppress(OSError, KeyError):
            names = None if entry["names"] is None else frozenset(entry["names"])
            if syntax.read(Path(entry["file"]).read_bytes(), names).digest != entry["digest"]:
                edited.add(label)
    return sorted(edited)


def refusal(files: list[str], run: str) -> InputError:
    return InputError(
        f"{', '.join(files)} changed since {run} was trained, so this is another experiment. Choose another --out "
        "(with --init-from to keep the weights), or pass --allow-code-changes to go on with that run."
    )


def forget_edited_modules() -> None:
    """A notebook may train twice, and the second run must not get the code of the first from Python's cache."""
    script = Path(_file_of(sys.modules["__main__"]) or "").resolve()  # which can't be imported again
    edited = {file for file, source in _imported.items() if file.is_file() and file.read_bytes() != source}
    stale = {file for together in _used_together if together & edited - {script} for file in together}
    stale.discard(script)
    if not stale:
        return
    for name, module in list(sys.modules.items()):
        path = _file_of(module)
        if path and Path(path).name in {file.name for file in stale} and Path(path).resolve() in stale:
            del sys.modules[name]
    for file in stale & _imported.keys():
        del _imported[file]
        with suppress(OSError):  # Python trusts it by the source's size and whole seconds
            Path(importlib.util.cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()


def _file_of(module: Any) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def _source(file: Path) -> bytes:
    if file not in _imported:
        _imported[file] = file.read_bytes()
    return _imported[file]


def _references(config: Config) -> Iterator[Reference]:
    texts = objects.names_in(config.env_kwargs)
    for name in CODE_OPTIONS:
        if (value := getattr(config, name)) and not OPTIONS[name].rules.free:
            texts += value if OPTIONS[name].is_list else [value]
    return map(Reference.parse, texts)


def _places_of(reference: Reference) -> Iterator[tuple[Path, str]]:
    name = reference.name.partition(".")[0]
    if reference.given:
        yield from ((file, name) for file, names in reference.given.code.items() for name in names)
    elif reference.is_file:
        yield Path(reference.source), name
    elif module := reference.source or reference.name.rpartition(".")[0]:
        yield from ((file, name) for file in _files_of(module))
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(reference.name)
    for entry in filter(None, (spec.entry_point, spec.vector_entry_point)) if spec else ():
        if isinstance(entry, str):
            module, _, name = entry.partition(":")
            yield from ((file, name) for file in _files_of(module))
        elif file := _file_of(inspect.getmodule(entry)):
            yield Path(file), getattr(entry, "__name__", "")


def _registration(reference: Reference) -> str | None:
    """A script may register its env just before it trains, with arguments that no option shows."""
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(reference.name)
    if not spec or not any(_is_local(file.resolve()) for file, _ in _places_of(reference)):
        return None
    # A project may move.
    kwargs = {
        key: Path(value).name if isinstance(value, str | Path) and os.path.isabs(value) else value
        for key, value in spec.kwargs.items()
    }
    return objects.digest([hidden(kwargs), spec.max_episode_steps])[:16]


def _imports_of(file: Path, reading: syntax.Reading) -> Iterator[Path]:
    found = [Path(path) for name in reading.mentions if (path := _file_of(sys.modules.get(name)))]
    if reading.computes_imports:  # then it may be any module in or below its folder that has been loaded
        loaded = (_file_of(module) for name, module in list(sys.modules.items()) if "main__" not in name)
        found += [Path(path) for path in loaded if path and Path(path).is_relative_to(file.parent)]
    for level, name in dict.fromkeys(reading.imports):
        if level:
            package = file.parents[min(level, len(file.parents)) - 1]
            found += [package / "__init__.py", *_files_below([str(package)], name.split("."))]
        else:
            found += _files_of(name)
            _check_not_another_projects(file, name.partition(".")[0])
    return (path.resolve() for path in found if _is_local(path.resolve()))


def _check_not_another_projects(file: Path, module: str) -> None:
    """Python imports a name once, so a process that trains two copies of a project would mix them up."""
    beside, taken = _files_below([str(file.parent)], [module]), _files_of(module)
    if not (beside and taken) or beside[0].samefile(taken[0]):
        return
    folder = taken[0].parents[taken[0].name == "__init__.py"]
    if folder in import_folders and folder != Path.cwd() and not (file.parent / "__init__.py").is_file():
        raise InputError(
            f"{file} imports {module}, and this process takes that from another project, as {taken[0]}. "
            "Train each project in a process of its own."
        )


def _files_of(module: str) -> list[Path]:
    """The files of the module and of the packages above it, without importing any."""
    top, *rest = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):  # a script has no spec
        return [Path(file)] if (file := _file_of(sys.modules.get(top))) else []
    if spec is None:
        return []
    files = [Path(spec.origin)] if spec.has_location and spec.origin else []
    return files + _files_below(list(spec.submodule_search_locations or ()), rest)


def _files_below(folders: list[str], names: list[str]) -> list[Path]:
    files = []
    for name in names:
        endings = ["/__init__.py", *importlib.machinery.all_suffixes()]
        places = (Path(folder, name + ending) for folder in folders for ending in endings)
        files += [place for place in places if place.is_file()][:1]
        folders = [f"{folder}/{name}" for folder in folders]
    return files


def _is_local(file: Path) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    is_installed |= any(folder.name in _installed_in(folder.parent) for folder in (file, *file.parents))
    return not (is_installed or any(map(file.is_relative_to, _NOT_THE_USERS))) and file.is_file()


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    """The packages and modules that `pip install --target` has put there."""
    records = (path.read_text("utf-8", "replace").splitlines() for path in folder.glob("*.dist-info/RECORD"))
    return {re.split("[/,]", line)[0] for lines in records for line in lines}


def _label(file: Path) -> str:
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents))
    return file.relative_to(file.parents[len(packages)]).as_posix()
