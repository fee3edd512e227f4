"""Reads nvcc's machine code for our kernels, with NVIDIA's cuobjdump."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from counts.workloads import ROOT

FP64 = re.compile(r"\b(?:D(?:ADD|MUL|FMA|SETP|MNMX|MMA)\b|[FI]2[FI]\S*\.F64|MUFU\.\w+64)")


@dataclass(frozen=True)
class Code:
    registers: int
    spilled_bytes: int
    """A thread's stack and local memory."""
    fp64: int
    """Instructions, in a loop or not."""


def output_of(*command: str | Path, text: str = "", folder: Path | None = None) -> str:
    """`folder` goes before the other places where programs are looked for."""
    path = os.pathsep.join(map(str, filter(None, (folder, os.environ.get("PATH")))))
    return subprocess.run(
        command,
        input=text,
        stdout=subprocess.PIPE,
        env={**os.environ, "PATH": path},
        text=True,
        check=True,
    ).stdout


def short_name(demangled: str) -> str:
    """Such as "visit_cells<Add, FourLanes>"."""
    name = re.sub(r"^void |(\(anonymous namespace\)|\w+)::", "", demangled)
    return name.partition("(")[0].replace(" >", ">")


def read_kernels(module: Path) -> tuple[str, dict[str, Code]]:
    """The architecture that was read, sm_86 if the module has it, and each kernel by its name."""
    python = Path(output_of(ROOT / "scripts/python-env", "cuda").strip())
    tools = next(python.parents[1].rglob("cuobjdump")).parent

    def dump(*flags: str) -> str:
        return output_of(tools / "cuobjdump", *flags, module, folder=tools)

    built = re.findall(r"sm_\d+", dump("--list-elf"))
    architecture = "sm_86" if "sm_86" in built else built[0]
    usage = re.findall(
        r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)",
        dump("-arch", architecture, "--dump-resource-usage"),
    )
    _, *parts = re.split(r"Function : (\S+)", dump("-arch", architecture, "--dump-sass"))
    listings = dict(zip(parts[::2], parts[1::2], strict=True))
    names = output_of("c++filt", text="\n".join(symbol for symbol, *_ in usage)).splitlines()
    return architecture, {
        short_name(name): Code(
            int(registers), int(stack) + int(local), len(FP64.findall(listings[symbol]))
        )
        for name, (symbol, registers, stack, local) in zip(names, usage, strict=True)
    }
