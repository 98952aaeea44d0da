"""Weight averaging (Izmailov et al., https://arxiv.org/abs/1803.05407), which merges several epochs into one model."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from road_aar.data.datasets.base import Dataset
from road_aar.errors import UserError, listing
from road_aar.models.card import id_hash, read_card
from road_aar.models.saved import load_model, save_model
from road_aar.runtime import devices, distributed
from road_aar.storage.run_folder import RunFolder
from road_aar.training.seeding import seed_torch
from road_aar.training.video.calibration import calibrate, middle_windows, sample_of
from road_aar.training.video.labelled_clips import LabelledClips, validation_clips
from road_aar.training.video.validation import validated

_CLIPS_FACTOR = 4  # the tail's feature maps are small, so its statistics need more clips than the trunk's


def average_weights(run: RunFolder, epochs: Sequence[int], dataset: Dataset, out: Path) -> None:
    """Average the weights that `run` saved at `epochs`, and save the result as one model at `out`.

    The mean of BatchNorm statistics is not the statistics of the mean network, so those of all trained layers are
    estimated again on training clips. A fixed trunk stays identical, and so can still be shared. The thresholds are
    chosen again on the val split, if there is one.
    """
    if missing := sorted(set(epochs) - set(run.kept_epochs())):
        raise UserError(f"{run.path} has no epoch {listing(missing)}; it has {listing(run.kept_epochs(), 20)}.")
    last, *earlier = (run.model_file(epoch) for epoch in sorted(set(epochs), reverse=True))
    model, card = load_model(last), read_card(last)
    for count, path in enumerate(earlier, start=2):
        for mean, other in zip(model.parameters(), load_model(path).parameters(), strict=True):
            mean.data.lerp_(other.data, 1 / count)

    training = LabelledClips.of(dataset, card.config.train.splits).clips
    seen_footage = {text.partition(":")[0] for text in card.lineage.footage}
    seen_id_hashes = set(card.lineage.seen_id_hashes)
    clips = [
        clip
        for clip in training
        if id_hash(clip.id) in seen_id_hashes or any(copy.footage.fingerprint in seen_footage for copy in clip.copies)
    ]
    if not clips:
        raise UserError(f"{dataset.root} has none of the clips that {run.path} trained on. Check --data.")
    device = devices.device()
    model.to(device)
    seed_torch(card.config)
    inputs = middle_windows(sample_of(clips, _CLIPS_FACTOR * card.config.train.calibration_clips), model, "averaging")
    with devices.autocast("fp32", device), torch.no_grad():
        if model.config.trunk_is_fixed:
            calibrate(nn.Sequential(model.tail, model.head), map(model.trunk, inputs))
        else:
            calibrate(model, inputs)
    val = validation_clips(dataset)
    thresholds = validated([model], val, "auto")[0].thresholds if val else {}
    distributed.on_main(lambda: save_model(model, out, card.lineage, card.epoch, thresholds, "average"))
