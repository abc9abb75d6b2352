"""The formats that providers speak. These files build and read bytes, and do no I/O."""
