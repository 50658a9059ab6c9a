"""Judging the variants: by their predictions for held-out rows, and by simulation."""
