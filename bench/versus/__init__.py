"""Times Overspill beside PyTorch in one run, and writes a table and a plot."""
