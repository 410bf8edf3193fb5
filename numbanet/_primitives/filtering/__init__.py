"""Windows that slide one cell at a time over an array of any rank: stencils, separable sums, means and extremes."""
