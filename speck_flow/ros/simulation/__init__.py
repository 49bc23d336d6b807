"""Support for the nodes that simulate a vehicle. The flight nodes never import it."""
