"""The index of a fleet's footage: scanning into it, searching it, and cutting, labelling and evaluating its hits."""
