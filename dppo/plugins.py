"""Users' code named by import path: `module:Name` or `file.py:Name`, optionally `Name(key=value)`."""

import ast
import functools
import hashlib
import importlib
import importlib.util
import os
import re
import sys
import traceback
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from dppo import objects
from dppo.credentials import scrubbed
from dppo.errors import InputError, suggest

_REFERENCE = re.compile(r"(?:(?P<source>.+?\.py|[\w.]+):)?(?P<name>[^():]+)(?P<call>\(.*\))?", re.DOTALL)
files_being_imported: list[Path] = []
import_folders: list[Path] = []
"""Where users' own modules and models are looked for, such as the folder in which a run began."""


@dataclass(frozen=True)
class Reference:
    source: str
    name: str
    kwargs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "Reference":
        match = _REFERENCE.fullmatch(text.strip())
        if not match:
            raise InputError(f"can't read {text!r}: write Name, module:Name or path/to/file.py:Name")
        return cls(match["source"] or "", match["name"].strip(), _keywords(match["call"] or "()", text))

    @property
    def title(self) -> str:
        """Its name, unless that is the one that all of PettingZoo's factories have."""
        is_generic = self.name == "parallel_env" and self.source
        return Path(self.source.removesuffix(".py").replace(".", "/")).name if is_generic else self.name

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py")

    @property
    def is_object(self) -> bool:
        return bool(objects.NAME.fullmatch(f"{self.source}:{self.name}"))

    @property
    def given(self) -> objects.Given | None:
        """What dppo.train was handed under this name."""
        return objects.find(f"{self.source}:{self.name}")

    def module(self) -> ModuleType:
        if self.is_object:
            raise InputError(
                f"{self.name} was given to dppo.train as a Python object, which this process doesn't have. Pass it "
                "again, or name a class or a function that makes it, as in file.py:Name."
            )
        try:
            return _import_file(Path(self.source)) if self.is_file else importlib.import_module(self.source)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"can't import {self.source}: {explain(error)}") from error

    def load(self) -> Any:
        if self.given:
            return self.given.value
        found: Any = self.module()
        for part in self.name.split("."):
            if not hasattr(found, part):
                raise InputError(f"{self.source} has no {self.name}.{suggest(part, dir(found))}")
            found = getattr(found, part)
        return found


def load(text: str, default_module: str = "") -> tuple[Any, dict[str, Any]]:
    """The object that `text` names and its keyword arguments. Bare names come from `default_module`."""
    reference = Reference.parse(text)
    source = reference.source or default_module
    if not source and "." in reference.name:
        source, name = reference.name.rsplit(".", 1)
        return Reference(source, name).load(), reference.kwargs
    if not source:
        raise InputError(f"can't find {text!r}: write module:Name or path/to/file.py:Name")
    return Reference(source, reference.name).load(), reference.kwargs


def anchor(text: str, folder: Path) -> str:
    """`text` with its file made absolute, looked for in `folder` and then in the working directory."""
    match = _REFERENCE.fullmatch(text.strip())
    if not match or not (match["source"] or "").endswith(".py"):
        return text
    path = Path(match["source"]).expanduser()
    if (folder / path).exists():
        path = folder / path
    return f"{path.resolve()}{text.strip()[match.end('source') :]}"


def add_import_folder(folder: str | Path) -> None:
    folder = os.path.abspath(folder)  # a relative one would stay bound to where Python first used it
    if Path(folder) not in import_folders:
        import_folders.append(Path(folder))
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def explain(error: BaseException) -> str:
    """One line for an exception in users' code: what it is and where it was raised."""
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if not frame.filename.startswith("<")]
    outside = [frame for frame in frames if not _is_internal(frame.filename)]
    installed = [frame for frame in outside if "/gymnasium/" not in frame.filename]
    users = [frame for frame in outside if "site-packages" not in frame.filename]
    # The user's own line comes first, and then the line that raised, which may be in an installed env.
    places = dict.fromkeys(f"{f.filename}, line {f.lineno}" for f in (*users[-1:], *installed[-1:]))
    place = f" ({'; '.join(places)})" if places else ""
    return scrubbed(f"{type(error).__name__}: {error}{place}")


def _is_internal(filename: str) -> bool:
    """In dppo or in the standard library, which may hold the folder of installed packages."""
    path = Path(filename)
    is_standard = path.is_relative_to(Path(ast.__file__).parent) and "site-packages" not in path.parts
    return is_standard or path.is_relative_to(Path(__file__).parent)


def _keywords(call: str, text: str) -> dict[str, Any]:
    try:
        node = ast.parse("f" + call, mode="eval").body
        if isinstance(node, ast.Call) and not node.args and all(keyword.arg for keyword in node.keywords):
            return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in node.keywords}
    except (SyntaxError, TypeError, ValueError):
        pass
    raise InputError(f"can't read the arguments of {text!r}: write key=value with plain Python literals")


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if Path(getattr(sys.modules["__main__"], "__file__", None) or "").resolve() == path:
        return sys.modules["__main__"]
    # The file's own name lets worker processes import it; a taken name must not be shadowed.
    add_import_folder(path.parent)
    depth = _relative_import_depth(path.read_bytes(), path)
    enclosing = takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents)
    packages = max(depth, len(list(enclosing)))
    if packages:
        add_import_folder(path.parents[packages])
    if depth:
        return _import_from_package(path, path.parents[packages])
    name = path.stem
    if not name.isidentifier() or _origin(name) != path:
        name = _private_name(path)
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        files_being_imported.append(path)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            files_being_imported.pop()
    return sys.modules[name]


@functools.lru_cache
def _relative_import_depth(source: bytes, path: Path) -> int:
    """How many packages up the file's relative imports reach; 0 if it has none."""
    nodes = ast.walk(ast.parse(source, str(path)))
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


def _import_from_package(path: Path, root: Path) -> ModuleType:
    top, *rest = path.relative_to(root).with_suffix("").parts
    found = importlib.util.find_spec(top) if top.isidentifier() else None
    if not (
        found and root / top in [Path(folder).resolve() for folder in found.submodule_search_locations or ()]
    ):
        # Another package has the name, so this one gets its own.
        folder, top = root / top, _private_name(root / top)
        if top not in sys.modules:
            sys.modules[top] = ModuleType(top)
            sys.modules[top].__path__ = [str(folder)]
    files_being_imported.append(path)
    try:
        return importlib.import_module(".".join([top, *rest]).removesuffix(".__init__"))
    finally:
        files_being_imported.pop()


def _private_name(path: Path) -> str:
    return "dppo_user_" + hashlib.sha256(bytes(path)).hexdigest()[:12]


def _origin(name: str) -> Path | None:
    spec = sys.modules[name].__spec__ if name in sys.modules else importlib.util.find_spec(name)
    return Path(spec.origin).resolve() if spec and spec.origin else None
