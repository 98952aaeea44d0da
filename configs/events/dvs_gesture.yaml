# The paper flips these too. Gestures are told apart by left and right, so a flip would make their labels wrong.
data: {dataset: dvs_gesture}
augment: {flip: 0.0, shape_size: 30}
