"""The steps of the factor models' sweep for sites in groups, in time and in space. Start at `steps`."""
