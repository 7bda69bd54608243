"""SLURM's text formats: times, array indices and #SBATCH lines."""

import re

from dppo.config.schema import OPTIONS
from dppo.config.values import convert
from dppo.errors import InputError


def directive(option: str, value: object = None) -> str:
    """One #SBATCH line. sbatch reads quotes and backslashes, but nothing can protect a line break."""
    if not re.fullmatch(r"[a-z][a-z-]*", option):
        raise InputError(f"{option!r} is not the long name of an sbatch option")
    if value is None:
        return f"#SBATCH --{option}"
    text = str(value)
    if not text or not text.isprintable():
        raise InputError(f"--{option}: {text!r} is empty, or holds a line break or a control character")
    if not re.fullmatch(r"[\w%@:,./+=-]+", text):
        text = '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
    return f"#SBATCH --{option}={text}"


def seconds(text: str, flag: str) -> int:
    """A time as sbatch reads it (a bare number is minutes), or with units, as in 90m or 2h."""
    if match := re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?", text):
        parts = match.groups()
    elif match := re.fullmatch(r"(\d+)|(\d+):(\d+):(\d+)", text):
        parts = (None, match[2], match[1] or match[3], match[4])
    else:
        return round(convert(OPTIONS["time_limit"], text, flag) or 0)
    return sum(int(part or 0) * unit for part, unit in zip(parts, (86400, 3600, 60, 1), strict=True))


def clock(total_seconds: int) -> str:
    return f"{total_seconds // 3600}:{total_seconds // 60 % 60:02}:{total_seconds % 60:02}"


def first_index(array: str) -> int:
    """Checks a list of seeds in the syntax of --array, and returns the first."""
    item = r"(\d+)(?:-(\d+)(?::[1-9]\d*)?)?"
    ranges = re.findall(item, array.partition("%")[0])
    well_formed = re.fullmatch(rf"{item}(,{item})*(%[1-9]\d*)?", array)
    if not well_formed or any(last and int(last) < int(first) for first, last in ranges):
        raise InputError(f"--seeds: expected seeds such as 0-4 or 1,5,9, got {array!r}")
    return int(ranges[0][0])
