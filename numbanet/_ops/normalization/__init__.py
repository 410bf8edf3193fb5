"""Batch normalisation and local response normalisation, and their gradients."""

from .batch import batch_norm, batch_norm_backward, batch_norm_training
from .local_response import lrn, lrn_backward
