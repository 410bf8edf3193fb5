"""Max and average pooling, and their gradients."""

from .api import avg_pool, global_pool, max_pool, pool, pool_backward
