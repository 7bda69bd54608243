"""Users' code named by import path: `module:Name` or `file.py:Name`, optionally `Name(key=value)`."""

import ast
import hashlib
import importlib
import importlib.util
import re
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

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
    def is_file(self) -> bool:
        return self.source.endswith(".py")

    def module(self) -> ModuleType:
        try:
            return _import_file(Path(self.source)) if self.is_file else importlib.import_module(self.source)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"can't import {self.source}: {explain(error)}") from error

    def load(self) -> Any:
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
    if Path(folder) not in import_folders:
        import_folders.append(Path(folder))
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def explain(error: BaseException) -> str:
    """One line for an exception in users' code: what it is and where it was raised."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")
    ]
    users = [f for f in frames if "site-packages" not in f.filename and not _is_internal(f.filename)]
    place = f" ({users[-1].filename}, line {users[-1].lineno})" if users else ""
    return f"{type(error).__name__}: {error}{place}"


def _is_internal(filename: str) -> bool:
    return any(Path(filename).is_relative_to(Path(own).parent) for own in (__file__, ast.__file__))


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
    name = path.stem
    if not name.isidentifier() or _origin(name) != path:
        name = "dppo_user_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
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


def _origin(name: str) -> Path | None:
    spec = sys.modules[name].__spec__ if name in sys.modules else importlib.util.find_spec(name)
    return Path(spec.origin).resolve() if spec and spec.origin else None
