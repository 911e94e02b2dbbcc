"""One module per format, each with `render(profile) -> str`."""
