"""The register tile, and the copies, stores and blocks around it, for matrix products and convolutions."""
