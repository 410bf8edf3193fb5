"""Matrix products, and the register tile, copies and stores that convolution shares with them."""
