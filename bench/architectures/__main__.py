import sys
from pathlib import Path

if not __package__:  # Started by its path, which puts the package's inside on the search path.
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from architectures.cli import main

sys.exit(main())
