"""Turns a trace into the runtime's graph."""
