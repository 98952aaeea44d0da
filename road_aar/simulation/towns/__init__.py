"""A textured renderer that makes simulated worlds look like driving video, in towns that each look different."""
