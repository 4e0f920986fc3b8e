"""The main process's part of a block pipeline. Any executor makes the blocks, and these modules use them."""
