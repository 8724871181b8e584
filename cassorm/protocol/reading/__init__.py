"""What a transaction reads through, at each level of isolation."""
