"""The stages as a graph, and the ways to run it: in memory, over a store, and on a Dask cluster."""
