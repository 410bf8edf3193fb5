"""Activations, arithmetic and NumPy's ufuncs. Each is a formula for the shared map, and so fuses."""
