"""Gives a repaired wheel its CUDA's label and dependencies, and the notices of what it bundles.

Usage: finish_wheel.py WHEEL 12|13|cpu FOLDER
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

MOST_BYTES = 100_000_000
# Wide enough for every PyTorch from 2.8 on, so that pip keeps the copies that are installed.
NVIDIA = {
    "12": ["nvidia-cublas-cu12>=12.6,<13", "nvidia-cudnn-cu12>=9.10,<10", "nvidia-nccl-cu12>=2.21"],
    "13": ["nvidia-cublas>=13,<14", "nvidia-cudnn-cu13>=9.12,<10", "nvidia-nccl-cu13>=2.27"],
    "cpu": [],
}
# Debian's packages whose code is compiled in, and so is in no file of its own.
COMPILED_IN = ["libcli11-dev", "libhdf5-dev", "libtomlplusplus-dev", "nlohmann-json3-dev"]


def run(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def package_of(library: Path) -> str:
    """auditwheel has put a hash into its name."""
    name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)
    return run("dpkg-query", "--search", f"*/{name}").split(":")[0]


def notices(root: Path) -> str:
    packages = sorted({*COMPILED_IN, *map(package_of, root.glob("overspill.libs/*"))})
    parts = [
        "This wheel holds code of the Debian packages below. `apt-get source NAME=VERSION` fetches "
        "each one's source.\nA build for CUDA also holds NVIDIA's CUDA runtime, under the CUDA "
        "Toolkit's end user licence agreement."
    ]
    for package in packages:
        source = run("dpkg-query", "-W", "-f", "${source:Package}=${source:Version}", package)
        text = Path("/usr/share/doc", package, "copyright").read_text(errors="replace")
        parts.append(f"{'=' * 80}\n{package}, from {source}\n\n{text}")
    cited = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", "".join(parts))
    for path in map(Path, sorted(set(cited))):
        if path.is_file():
            parts.append(f"{'=' * 80}\n{path}\n\n{path.read_text()}")
    return "\n\n".join(parts)


def finish(wheel: Path, cuda: str, folder: Path) -> Path:
    label = cuda if cuda == "cpu" else f"cu{cuda}"
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-m", "wheel", "unpack", "--dest", scratch, wheel)
        (root,) = Path(scratch).iterdir()
        info = (root / f"{root.name}.dist-info").rename(root / f"{root.name}+{label}.dist-info")
        needs = "".join(f"\nRequires-Dist: {one}" for one in NVIDIA[cuda])
        metadata = (info / "METADATA").read_text()
        (info / "METADATA").write_text(
            re.sub(r"(?m)^Version: .*", rf"\g<0>+{label}{needs}", metadata, count=1)
        )
        (info / "THIRD-PARTY-NOTICES.txt").write_text(notices(root))
        folder.mkdir(exist_ok=True)
        for earlier in folder.glob(f"overspill-*+{label}-*.whl"):
            earlier.unlink()
        run(sys.executable, "-m", "wheel", "pack", "--dest-dir", folder, root)
    return next(folder.glob(f"overspill-*+{label}-*.whl"))


if __name__ == "__main__":
    made = finish(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
    print(f"{made}: {made.stat().st_size / 1e6:.0f} MB")
    if made.stat().st_size >= MOST_BYTES:
        sys.exit("That is over the limit of 100 MB.")
