"""From results to verdicts, speeds and tables, for the report, the comparison and the DataFrames."""
