"""What is worked out once for each class: its attributes, indexes, columns and decoder."""
