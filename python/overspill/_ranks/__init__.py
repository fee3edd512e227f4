"""Training on several ranks, through torch.distributed."""
