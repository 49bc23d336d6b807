"""State estimation and sensor consistency monitoring."""
