"""Files at `s3://`, `gs://`, `https://` and `http://`, beneath `io.files` and `io.paths`."""
