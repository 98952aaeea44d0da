"""The parts of training that only video models need, such as their batches and the feature cache."""
