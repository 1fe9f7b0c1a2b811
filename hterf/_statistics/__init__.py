"""Statistical steps, as functions of arrays."""
