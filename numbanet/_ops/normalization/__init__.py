"""Batch, layer, RMS, group and local response normalisation, and their gradients."""

from .batch import batch_norm, batch_norm_backward, batch_norm_training
from .group import group_norm, group_norm_backward
from .layer import layer_norm, layer_norm_backward, rms_norm, rms_norm_backward
from .local_response import lrn, lrn_backward
