"""The filter gradient by direct sums."""
