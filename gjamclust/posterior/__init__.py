"""From draws to answers, a block of draws at a time."""
