"""The plain implementation that the benchmark measures against: what a user would otherwise write.

It is stock pytorchvideo X3D-M with Action-slot's head and losses, in eager float32, with PIL decoding and one full
pass per member and window. From road-aar it takes only the import of pytorchvideo. Its modules have the same names
as in the official checkpoints, so the tests also use it as an independent reference.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import functional as TF

from road_aar.models.backbones.pytorchvideo_import import x3d_m

WIDTH = 256
LENGTH = 16


class SlotAttention(nn.Module):
    """Action-slot's single-iteration slot attention, with one slot per class and a last one for the background."""

    def __init__(self, slots: int, grid: tuple[int, int, int]) -> None:
        super().__init__()
        self.register_buffer("slots", torch.randn(1, slots, WIDTH))
        for name in ("FC1", "FC2", "to_q", "to_k", "to_v", "fc1", "fc2"):
            self.add_module(name, nn.Linear(WIDTH, WIDTH))
        for name in ("LN", "norm_input", "norm_slots", "norm_pre_ff"):
            self.add_module(name, nn.LayerNorm(WIDTH))
        axes = torch.stack(torch.meshgrid(*(torch.linspace(0, 1, steps) for steps in grid), indexing="ij"), -1)
        self.pe = nn.ModuleDict({"embedding": nn.Linear(6, WIDTH)})
        self.pe.register_buffer("grid", torch.cat([axes, 1 - axes], -1)[None])

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class slots, (B, slots - 1, WIDTH), and all slots' attention, (B, slots, T * H * W).

        `tokens` is the feature grid, (B, T, H, W, WIDTH).
        """
        tokens = (tokens + self.pe.embedding(self.pe.grid)).flatten(1, 3)
        tokens = self.norm_input(self.FC2(self.FC1(self.LN(tokens)).relu()))
        queries = self.to_q(self.norm_slots(self.slots.expand(len(tokens), -1, -1)))
        attention = (queries @ self.to_k(tokens).mT * WIDTH**-0.5).softmax(1) + 1e-8
        slots = (attention / attention.sum(-1, keepdim=True) @ self.to_v(tokens))[:, :-1]
        return slots + self.fc2(self.fc1(self.norm_pre_ff(slots)).relu()), attention


class PlainModel(nn.Module):
    """X3D-M with Action-slot's head. `grid` is the (T, H, W) of its features. The first three stages are frozen."""

    def __init__(self, weights: Path, grid: tuple[int, int, int], classes: int = 64) -> None:
        super().__init__()
        network = x3d_m(pretrained=False)
        network.load_state_dict(torch.load(weights)["model_state"])
        self.resnet = network.blocks[:-1]
        self.resnet[:3].requires_grad_(False)
        self.conv3d_ego = nn.Sequential(nn.ReLU(), nn.BatchNorm3d(192), nn.Conv3d(192, 128, 1))
        self.conv3d = nn.Sequential(nn.ReLU(), nn.BatchNorm3d(192), nn.Conv3d(192, WIDTH, 1), nn.ReLU())
        self.slot_attention = SlotAttention(classes + 1, grid)
        outputs = nn.ModuleList(nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, 1)) for _ in range(classes))
        self.head = nn.ModuleDict({"fc_ego": nn.Sequential(nn.ReLU(), nn.Linear(128, 4)), "fc_actor": outputs})
        self.drop = nn.Dropout(0.5)

    def forward(self, video: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the activity logits, (B, classes), the ego logits, (B, 4), and the attention, (B, slots, T, h, w).

        `video` holds normalised frames, (B, 3, T, H, W).
        """
        for stage in self.resnet:
            video = stage(video)
        video = self.drop(video)
        ego = self.head.fc_ego(self.drop(self.conv3d_ego(video).mean((2, 3, 4))))
        slots, attention = self.slot_attention(self.conv3d(video).permute(0, 2, 3, 4, 1))
        slots = self.drop(slots)
        logits = torch.cat([output(slots[:, index]) for index, output in enumerate(self.head.fc_actor)], 1)
        return logits, ego, attention.unflatten(2, video.shape[2:])


def loss(outputs: tuple[Tensor, Tensor, Tensor], labels: Tensor, ego: Tensor, masks: Tensor) -> Tensor:
    """Return Action-slot's training loss for the outputs of `PlainModel`, as a scalar.

    It sums the losses on the activities, the ego action, the attention of absent classes, and the background slot's
    attention against the background `masks`.
    """
    logits, ego_logits, attention = outputs
    maps = F.interpolate(attention.flatten(0, 1), (32, 96), mode="bilinear").unflatten(0, attention.shape[:2])
    absent = maps[:, :-1][labels == 0]
    return (
        F.binary_cross_entropy_with_logits(logits, labels, pos_weight=torch.full_like(logits[0], 10))
        + 0.5 * F.cross_entropy(ego_logits, ego)
        + F.binary_cross_entropy(absent, torch.zeros_like(absent))
        + 0.5 * F.binary_cross_entropy(maps[:, -1, ::4], masks)
    )


def clip_windows(root: Path, clip_id: str, length: int = LENGTH) -> list[list[Path]]:
    """Return the frame files of each of a TACO clip's windows. There are at most 50, starting one frame apart."""
    town, scenario, variant = clip_id.split("/")
    files = sorted((root / town / scenario / "variant_scenario" / variant / "rgb/downsampled").iterdir())
    stride = len(files) // length
    return [files[start::stride][:length] for start in range(min(50, len(files) - (length - 1) * stride))]


def read_window(files: list[Path], upsample: int) -> Tensor:
    """Load image files as one normalised float tensor, (3, T, H, W), enlarged by the factor `upsample`."""
    frames = torch.stack([TF.normalize(TF.to_tensor(Image.open(file).convert("RGB")), 0.45, 0.225) for file in files])
    if upsample > 1:
        frames = F.interpolate(frames, scale_factor=upsample, mode="bilinear")
    return frames.transpose(0, 1).contiguous()


class Windows(Dataset):
    """A dataset of exactly `count` windows from a TACO split, which repeat if the split has too few.

    An item is (video,), or on the train split (video, activity labels, ego label, background masks).
    """

    def __init__(self, root: Path, split: str, upsample: int, count: int) -> None:
        ids = json.loads((root / f"taco_{split}_data.json").read_text())
        windows = [(clip_id, files) for clip_id in ids for files in clip_windows(root, clip_id)]
        self.items = [windows[index % len(windows)] for index in range(count)]
        self.labels = json.loads((root / "taco_train_label.json").read_text()) if split == "train" else None
        self.upsample = upsample

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple:
        clip_id, files = self.items[index]
        video = read_window(files, self.upsample)
        if not self.labels:
            return (video,)
        masks = [Image.open(file.parents[2] / "mask/background" / f"{file.stem}.png") for file in files[::4]]
        label = self.labels[clip_id]
        return video, torch.tensor(label["agents"]).float(), label["ego"], torch.cat(list(map(TF.to_tensor, masks)))


def timed_batches(arguments: argparse.Namespace, device: str, warm_up: int, times: list[float]) -> Iterator[list]:
    """Yield batches on `device`, and at the end append the elapsed seconds to `times`.

    The time includes the caller's work on each batch, and excludes the first `warm_up` batches.
    """
    split = "train" if arguments.work == "train" else "test"
    items = Windows(arguments.data, split, arguments.upsample, (warm_up + arguments.batches) * arguments.batch_size)
    loader = DataLoader(items, arguments.batch_size, num_workers=8 if device == "cuda" else 0)
    start = time.perf_counter()
    for index, batch in enumerate(loader):
        yield [part.to(device) for part in batch]
        if device == "cuda":
            torch.cuda.synchronize()
        if index + 1 == warm_up:
            start = time.perf_counter()
    times.append(time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["predict", "train"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--classes", type=int, nargs="+", default=[64], help="the number of classes of each model")
    for name in ("--upsample", "--batch-size", "--batches"):
        parser.add_argument(name, type=int, default=1)
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True  # as in the official code
    times: list[float] = []
    for index, classes in enumerate(arguments.classes):
        model = PlainModel(arguments.weights, (LENGTH, 8 * arguments.upsample, 24 * arguments.upsample), classes)
        model.to(device).train(arguments.work == "train")
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 5e-4, weight_decay=0.07)
        # On a GPU, each loader's workers take a moment to start.
        for video, *targets in timed_batches(arguments, device, int(index == 0 or device == "cuda"), times):
            with torch.set_grad_enabled(model.training):
                outputs = model(video)
            if model.training:
                optimizer.zero_grad()
                loss(outputs, targets[0][:, :classes], *targets[1:]).backward()
                optimizer.step()
            else:
                outputs[0].sigmoid().cpu()
    print(json.dumps({"seconds": sum(times)}))


if __name__ == "__main__":
    main()
