"""What the store says of its types, and what programs tell one another through it."""
