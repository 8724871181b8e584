"""Record what a serializable transaction reads, and check it again at the commit."""
