"""How tables become what a fit holds."""
