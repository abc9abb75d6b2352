"""What an agent is reminded of: earlier messages, memories, procedures and tools."""
