"""Resizing of 1 to 3 spatial axes, and its gradient."""

from .api import resize, resize_backward
