"""Extends the axes of an array, and folds such padding back."""
