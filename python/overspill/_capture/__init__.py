"""Copies the user's model and traces it with torch.export."""
