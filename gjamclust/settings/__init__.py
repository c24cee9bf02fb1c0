"""Each setting, declared once. Options, TOML keys, keywords and the reference page come from here."""
