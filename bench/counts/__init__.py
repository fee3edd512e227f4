"""What a step asks of a CUDA card, counted without one. docs/performance.md has the rules."""
