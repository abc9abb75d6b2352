"""The blocks of `spec`, one to a file: each holds its fields and how it is built."""
