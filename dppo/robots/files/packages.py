"""Finds the files and the ROS packages that a model names, with no ROS."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeAlias
from xml.etree import ElementTree

from dppo.errors import InputError

Packages: TypeAlias = str | os.PathLike[str] | Sequence[str] | Mapping[str, str] | None
"""Folders that are packages or hold some, or each package's folder by its name."""

_LEVELS_TO_A_PACKAGE = 2  # as from robot_description/urdf/parts


class Search:
    def __init__(self, folder: Path, packages: Packages, starts: Sequence[Path]) -> None:
        """`folder` holds the model's file. A relative path in `packages` begins at one of `starts`."""
        self.folder = folder.absolute()
        if isinstance(packages, Mapping):
            self.named = {name: _existing(path, starts) for name, path in packages.items()}
            self.given = list(self.named.values())
        else:
            paths = packages if isinstance(packages, list | tuple) else [packages] if packages else []
            self.named, self.given = {}, [_existing(path, starts) for path in paths]
        self.above = [self.folder, *self.folder.parents]
        manifests = (level for level, parent in enumerate(self.above) if (parent / "package.xml").is_file())
        self.package_roots = self.above[: next(manifests, _LEVELS_TO_A_PACKAGE) + 1]
        """The folders that may be the model's own package."""

    def package(self, name: str) -> Path | None:
        if name in self.named:
            return self.named[name]
        for parent in (*self.given, *self.above, *_of_ros()):
            if parent.name == name or _declared_name(parent) == name:
                return parent
            if (parent / name).is_dir():
                return parent / name
        # A workspace nests its packages.
        for parent in (*self.given, *self.above[: len(self.package_roots) + 1]):
            for pattern in ("*", "*/*", "*/*/*") if parent in self.given else ("*",):
                for manifest in sorted(parent.glob(f"{pattern}/package.xml")):
                    if _declared_name(manifest.parent) == name:
                        return manifest.parent
        return None

    def file(self, name: str, subfolder: str = "") -> Path | None:
        """The file that `name` stands for. `subfolder` is the model's own word on where such files are."""
        for place in self._places(name.replace("\\", "/"), subfolder):
            # A file that was made on Windows may be named in another case.
            in_any_case = "".join(
                f"[{c.lower()}{c.upper()}]" if c.isalpha() else glob.escape(c) for c in place.name
            )
            if place.is_file():
                return place
            if len(matches := glob.glob(os.path.join(glob.escape(str(place.parent)), in_any_case))) == 1:
                return Path(matches[0])
        return None

    def _places(self, name: str, subfolder: str) -> Iterator[Path]:
        scheme, _, rest = name.rpartition("://")
        parts = PurePosixPath(rest).parts
        if not parts:
            return
        if scheme in ("package", "model") and (package := self.package(parts[0])):
            yield package.joinpath(*parts[1:])
        yield self.folder / subfolder / rest
        # The package was renamed or the path is another machine's, so ever shorter ends of it are tried.
        tail = [part for part in parts if part not in ("/", "..", ".")]
        for first in range(len(tail) - 1):
            yield from (parent.joinpath(*tail[first:]) for parent in (*self.given, *self.package_roots))
        yield from (parent / parts[-1] for parent in (*self.given, self.folder / subfolder))


def _existing(path: object, starts: Sequence[Path]) -> Path:
    if isinstance(path, str | os.PathLike):
        for start in starts:
            if (folder := start / Path(path).expanduser()).is_dir():
                return folder.absolute()
    raise InputError(f"packages takes folders, and there is no folder {path!r}")


def _of_ros() -> list[Path]:
    of_ros_1, of_ros_2 = (
        [Path(path) for path in os.environ.get(name, "").split(os.pathsep) if path]
        for name in ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH")
    )
    return [*of_ros_1, *(prefix / "share" for prefix in of_ros_2)]


def _declared_name(folder: Path) -> str | None:
    try:
        return ElementTree.parse(folder / "package.xml").findtext("name", "").strip()
    except (OSError, ElementTree.ParseError):
        return None
