"""The three kinds of commit (`one_row`, `joint`, `transaction`), between which `commit` chooses."""
