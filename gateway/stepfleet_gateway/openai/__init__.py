"""The OpenAI Chat Completions API, over runs."""
