"""All state, in Redis. Each transition is one Lua file behind one typed function."""
