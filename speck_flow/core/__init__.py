"""Signals, settings, files, geometry and time synchronisation, shared by every stage."""
