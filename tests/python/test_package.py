"""The layout of the package's source."""

import ast
import pickle
import re
from pathlib import Path

import overspill

PACKAGE = Path(__file__).parents[2] / "python" / "overspill"
SOURCES = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
# ATen's names for operators, which a trace holds, and words in messages.
PLAIN_TEXT = re.compile(
    r"_(aa|as|like|loss|norm|(log_)?softmax|to_copy|transpose|unsafe_view|upsample_\w+)"
)
# Those of our own Value and wrapper, and a named tuple's public method.
NOT_PYTORCHS = {"_view", "_overspill_calls", "_overspill_forward", "_replace"}


def is_private(name):
    return re.fullmatch(r"_[A-Za-z]\w*", name) is not None and name not in NOT_PYTORCHS


def names_used(node):
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") not in ("self", "sys"):
        return [node.attr]
    if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and node.level == 0):
        names = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
        return ".".join(names).split(".")
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return [] if PLAIN_TEXT.fullmatch(node.value) else [node.value]
    return []


def test_private_pytorch_names_and_patched_builtins_are_in_one_file():
    found = {
        (path.name, name)
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        for name in names_used(node)
        if is_private(name) or name in ("builtins", "patch")
    }
    assert ("_torch_internals.py", "_version") in found
    # `patched`, which _threads.py defines, is how the other files replace public functions.
    assert {one for one in found if one[0] != "_torch_internals.py"} == {("_threads.py", "patch")}


def test_released_names_stay_where_they_were():
    assert all(callable(getattr(overspill, name)) for name in overspill.__all__)
    assert pickle.loads(b"coverspill._errors\nBudgetError\n.") is overspill.BudgetError
    assert callable(pickle.loads(b"coverspill._command\nmain\n."))
