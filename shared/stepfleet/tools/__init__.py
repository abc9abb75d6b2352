"""What a model can call, and how a call is made safely."""
