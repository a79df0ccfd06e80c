"""Files that hold many others, which are read where they lie: tar, zip and Parquet."""
