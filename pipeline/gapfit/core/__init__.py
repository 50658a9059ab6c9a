"""Plumbing that every stage shares: result records, limits, number formats, linear algebra and threads."""
