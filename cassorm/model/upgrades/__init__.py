"""The steps of `__upgrades__`, and how they bring an older row up to date."""
