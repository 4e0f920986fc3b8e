"""Pure functions from histories to findings. They know no library, only what its adapter promises."""
