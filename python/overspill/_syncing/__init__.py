"""Moves weights and optimiser state between the user's objects and the runtime."""
