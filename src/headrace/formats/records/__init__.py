"""Files of records: TFRecord and protobuf."""
