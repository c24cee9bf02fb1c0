"""One module per model: its state, `init`, `advance` and what it records."""
