"""The filters of `scipy.ndimage`."""
