"""The narrow interface to storage, and the two stores behind it."""
