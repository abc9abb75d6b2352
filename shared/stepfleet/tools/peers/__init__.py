"""Other agents as tools, over A2A."""
