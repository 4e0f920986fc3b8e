"""Worker processes, and the transport by which they push items to the main process."""
