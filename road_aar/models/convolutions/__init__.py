"""3-D convolutions that run on whichever of several equivalent kernels is fastest on the device."""
