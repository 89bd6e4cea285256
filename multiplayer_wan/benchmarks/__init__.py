"""Everything behind `mpwan bench`."""
