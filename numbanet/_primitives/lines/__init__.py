"""Formulas over whole lines of an array, along any axis and without a transpose."""
