"""Label spaces: the classes of a dataset, what is known about them, and how people write them."""
