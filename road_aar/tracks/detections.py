"""The table that holds one frame's detections, with a row for each.

Lengths are in widths of the frame, from its centre, with y downward. So they do not depend on the frame's size, or on
how much of its top and bottom was cut off.
"""

X, BOTTOM, WIDTH, HEIGHT, SCORE, KIND = range(6)  # X is the box's centre
COLOUR = slice(6, 9)  # the mean RGB of the box's middle, from 0 to 1
COLUMNS = 9

CAR, TWO_WHEELER, PEDESTRIAN, SIGN = KINDS = range(4)  # traffic lights and stop signs are a hint of a junction
