"""Everything here is loaded by `lending.definitions`."""
