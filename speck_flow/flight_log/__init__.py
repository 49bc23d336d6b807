"""The flight log's wire format, and the bag reader and writer."""
