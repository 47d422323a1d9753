"""One job on several ranks, over torch.distributed."""
