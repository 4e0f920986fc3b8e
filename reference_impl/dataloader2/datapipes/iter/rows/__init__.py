"""The rows of Parquet, JSON Lines and tar files, read by ranges of bytes."""
