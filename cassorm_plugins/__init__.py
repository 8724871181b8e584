"""What pytest and Hypothesis load at every start. It is outside `cassorm`, which is slow to import."""
