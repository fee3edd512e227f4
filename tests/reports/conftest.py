import json
import subprocess
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[2] / "build/bin"


@pytest.fixture(scope="session")
def overspill():
    def run(words, *more):
        command = [PROGRAMS / "overspill", *words.split(), *more, "--no-measure", "--json"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    return run


@pytest.fixture(scope="session")
def profiled(overspill, tmp_path_factory):
    """The folder and summary of a run that offloads, recomputes and stalls."""
    folder = tmp_path_factory.mktemp("profile")
    return folder, overspill(
        "profile --model convnet --input-shape 64x64x1 --batch-size 64 --device cpu"
        " --device-memory 20MiB --link-bandwidth 200MB --out",
        folder,
    )


@pytest.fixture(scope="session")
def odd_names(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    subprocess.run([PROGRAMS / "overspill-odd-names", folder], check=True)
    return folder
