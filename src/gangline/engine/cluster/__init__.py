"""The long-lived state."""
