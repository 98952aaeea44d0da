"""Metrics for TensorBoard. Its own writer has a thread, which a full disk would kill with a traceback."""

import io
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from road_aar.storage.files import write_bytes


def write_epoch(folder: Path, row: dict[str, Any]) -> None:
    """A file for each epoch, so one that is recorded again replaces itself."""
    values = [{"tag": name, "simple_value": value} for name, value in row.items() if isinstance(value, float)]
    stream = io.BytesIO()
    RecordWriter(stream).write(
        Event(wall_time=time.time(), step=row["epoch"], summary={"value": values}).SerializeToString()
    )
    write_bytes(folder / f"events.out.tfevents.{row['epoch']:06d}", stream.getbuffer())
