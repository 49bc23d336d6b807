"""Flight reports and their figures."""
