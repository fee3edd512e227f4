"""For tests/wheel: loads the installed package, h5py and torch in this order, and uses each."""

import ctypes
import importlib
import sys
from pathlib import Path

for name in sys.argv[1:]:
    importlib.import_module("overspill._core" if name == "overspill" else name)
    module = Path(sys.modules[name].__file__).parent / "lib" / "liboverspill_cuda.so"
    if module.exists():  # With NVIDIA's libraries, as when a card is opened.
        ctypes.CDLL(module)

import h5py  # noqa: E402
import torch  # noqa: E402

import overspill  # noqa: E402

images = torch.randn(4, 16, 16, 3)
with h5py.File("train.h5", "w") as file:
    file.create_dataset("data", data=images.numpy(), compression="gzip")
    file["label"] = [0, 1, 0, 1]
x = torch.stack([sample for sample, _ in overspill.data.open("train.h5")])
assert torch.equal(x, images.permute(0, 3, 1, 2))

threads, model = torch.get_num_threads(), torch.nn.Conv2d(3, 8, 3)
expected = model(x)
torch.testing.assert_close(overspill.wrap(model)(x), expected)
torch.testing.assert_close(model(x), expected)
assert torch.get_num_threads() == threads

mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
for library in ("/libcudnn.so", "/libcublas.so"):
    assert sum(library in path for path in mapped) <= 1, f"two copies of {library} are loaded"
print("No clash after importing", ", ".join(sys.argv[1:]))
