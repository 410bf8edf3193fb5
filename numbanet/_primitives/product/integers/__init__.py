"""Exact products of 8-bit integers, under the loops of the float ones.

Four bytes that follow each other along the depth make a *word*. To the loops, and to the copies that they call, words
are float32: they are only moved. `words` makes them, `tile` multiplies them, and `stores` writes the results.
"""
