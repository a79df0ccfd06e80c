"""From stored values to a row of the batch."""
