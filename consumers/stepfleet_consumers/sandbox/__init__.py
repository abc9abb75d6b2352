"""The sandbox service: runs commands that models write, on bubblewrap."""
