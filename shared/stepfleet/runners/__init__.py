"""The things that execute: primitives and compositions."""
