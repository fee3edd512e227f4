"""Records what a model's `forward` asks of PyTorch, without computing any of it."""
