"""The HTTP gateway. It authenticates, validates, accepts and reads; it runs no model or tool."""
