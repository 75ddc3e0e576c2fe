"""The route network: its data model, array index, geometry and serialization, and the matching of feed labels to it."""
