"""Expands xacro, the macro language of ROS, into a plain URDF."""

import contextlib
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dppo.errors import InputError
from dppo.robots.files.packages import Search
from dppo.robots.model.compiling import one_line

_MACRO = re.compile(rb"<xacro:|\$\{|\$\((?:arg|find|env|optenv|eval)\b")
_FOR_OTHER_TOOLS = re.compile(rb"<(gazebo|ros2_control|transmission)\b(?:[^>]*/>|.*?</\1>)", re.DOTALL)


def has_macros(text: bytes) -> bool:
    """Those in the parts that MuJoCo doesn't read are harmless, unless they are tags."""
    return b"<xacro:" in text or bool(_MACRO.search(_FOR_OTHER_TOOLS.sub(b"", text)))


def expanded(file: Path, search: Search, arguments: Mapping[str, Any] | None) -> bytes:
    if not isinstance(arguments, Mapping | None):
        raise InputError(
            f"""xacro_arguments takes texts or numbers by name, such as {{"hand": "true"}}, and is {arguments}"""
        )
    try:
        import xacro
        from xacrodoc import packages  # it lets xacro find packages without ROS
    except ImportError:
        raise InputError(
            f"{file} has xacro macros, and expanding them needs an extra: pip install 'dppo[xacro]'"
        ) from None
    missing: list[str] = []

    def find(name: str) -> str:
        if (folder := search.package(name) or _renamed(name, file, search)) is None:
            missing.append(name)
            raise packages.PackageNotFoundError(name)
        return folder.as_posix()

    packages.reset()
    packages._finder.finder_funcs.insert(0, (find, packages.PackageNotFoundError))
    texts = {name: str(value) for name, value in (arguments or {}).items()}
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # its remarks on old spellings
            xacro.all_includes.clear()
            text = bytes(xacro.process_file(str(file), mappings=dict(texts)).toxml("utf-8"))
    except Exception as error:  # an expression may raise anything
        if missing:
            raise InputError(
                f"{file} needs the ROS package {missing[-1]}. Name a folder that holds it with packages=FOLDER, or "
                f"""its own folder with 'packages={{"{missing[-1]}": "FOLDER"}}'."""
            ) from None
        if isinstance(cause := getattr(error, "exc", None), FileNotFoundError):
            raise InputError(
                f"xacro can't expand {file}: it includes {cause.filename}, which is missing."
            ) from None
        cure = """If it needs an argument, give it as in 'xacro_arguments={"name": "value"}'."""
        raise InputError(f"xacro can't expand {file}: {one_line(error)}. {cure}") from None
    finally:
        packages.reset()
    sources = b"".join(Path(each).read_bytes() for each in (file, *xacro.all_includes))
    if unknown := [
        name for name in texts if not re.search(rb"arg\b[^>]*\b%b\b" % re.escape(name).encode(), sources)
    ]:
        raise InputError(f"{file} has no argument {unknown[0]!r}")
    return text


def _renamed(package: str, file: Path, search: Search) -> Path | None:
    """The file's own package under another name, if that has what the file looks for in it."""
    wanted = re.findall(
        rf"""\$\(find {re.escape(package)}\)/([^"'$]+)["']""", file.read_text(errors="replace")
    )
    return next((folder for folder in search.package_roots if wanted and (folder / wanted[0]).exists()), None)
