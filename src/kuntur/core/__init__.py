"""What every role needs."""
