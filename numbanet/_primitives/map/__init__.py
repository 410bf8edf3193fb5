"""The map: a formula of one cell of each input, for every cell."""
