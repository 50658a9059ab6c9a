"""How a published model does on rows whose outcomes have come in."""
