"""ShapeAug for event cameras, with its datasets and spiking networks. See docs/events.md."""
