"""Event recordings: format detection, validation, time ordering and windowing."""
