"""`wrap`: runs a model out of core within the user's own loop."""
