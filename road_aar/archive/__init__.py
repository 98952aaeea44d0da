"""An index of a fleet's footage: scanning into it, searching it, and cutting, labelling and measuring its hits."""
