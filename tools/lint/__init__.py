"""The checks behind scripts/lint."""
