"""Byte counts to and from text."""

import re

MIB = 1 << 20
GIB = 1 << 30
UNITS = {"": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "KiB": 1 << 10, "MiB": MIB, "GiB": GIB}


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(\w*)", text)
    if not match or match[2] not in UNITS or float(match[1]) * UNITS[match[2]] < 1:
        raise ValueError(f"expected a size such as 128MiB or 1GB, not '{text}'")
    return int(float(match[1]) * UNITS[match[2]])


def format_bytes(count: float) -> str:
    value, unit = (count / GIB, "GiB") if count >= GIB else (count / MIB, "MiB")
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
