"""The pipes of a block pipeline: sources that are cut into blocks, mixtures of them, and packing."""
