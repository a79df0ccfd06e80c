"""The engine: fields, sources, transforms, order and the loader. Private; see `headrace`."""
