"""Named recipes over the primitives and compositions."""
