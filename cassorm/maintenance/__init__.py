"""Work on a whole store while it is in use: migrate, check and repair."""
