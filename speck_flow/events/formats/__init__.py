"""One module per file format. Each has `open_source(path, options) -> Source`."""
