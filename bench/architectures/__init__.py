"""Which public architectures train as they do in PyTorch."""
