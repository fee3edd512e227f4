"""Times `overspill prepare` beside plain NumPy scripts, on synthetic raw data."""
