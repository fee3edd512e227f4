"""Runs the model in PyTorch, to refuse one that Overspill would train differently."""
