# The first-place paper's InternVideo model: 16 frames, no upsampling.
model: {backbone: internvideo_b}
input: {frames: 16, size: [256, 768], upsample: 1}
