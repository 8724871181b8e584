"""Whoever meets an unfinished commit finds its outcome and finishes it, so no daemon is needed."""
