"""Plans, and what is built on them."""
