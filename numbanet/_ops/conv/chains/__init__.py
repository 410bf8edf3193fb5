"""A chain of convolutions as one step, whose intermediate results never leave a core's cache.

A task takes a band of the result. It goes down the band a *strip* of rows at a time, and each *stage* adds to its
buffer just the rows that the next one still needs. A chain's weights are packed once, for images of any size.
"""
