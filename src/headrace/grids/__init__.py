"""Arrays with named axes: reading them, time windows and symmetries."""
