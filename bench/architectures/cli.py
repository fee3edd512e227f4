"""Prints a table of public architectures, and whether one step of each agrees with PyTorch."""

import argparse
import warnings

from architectures.agreement import compare
from architectures.catalogue import ARCHITECTURES


def main() -> int:
    parser = argparse.ArgumentParser("architectures", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ARCHITECTURES, metavar="NAME")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--slabs", type=int, help="cut each sample into so many")
    options = parser.parse_args()
    names, agreeing = options.only or list(ARCHITECTURES), 0
    warnings.simplefilter("ignore")
    print("| Library | Architecture | Agrees | Worst tensor | Smoothed | First step | In PyTorch |")
    print("|---|---|---|---|---|---|---|")
    for name in names:
        try:
            found = compare(ARCHITECTURES[name], options.device, options.slabs)
        except Exception as failure:
            cells = ["No", "", "", "", " ".join(f"{type(failure).__name__}: {failure}".split())]
        else:
            agreeing += found.agrees
            cells = ["Yes" if found.agrees else "No", f"{found.worst:.0e}"]
            cells += ["" if found.worst_smoothed is None else f"{found.worst_smoothed:.0e}"]
            cells += [f"{found.seconds:.0f} s", ", ".join(found.host_operators)]
        print(f"| {ARCHITECTURES[name].library} | {name} | {' | '.join(cells)} |", flush=True)
    print(f"\n{agreeing} of {len(names)} agree.")
    return int(agreeing < len(names))
