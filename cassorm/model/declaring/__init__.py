"""What a model's body is written with, and what the names in it mean."""
