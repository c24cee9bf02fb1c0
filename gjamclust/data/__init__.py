"""Users' tables to one checked, frozen `Community`; formulas; simulation."""
