"""Support for flights against PX4 in software-in-the-loop simulation."""
