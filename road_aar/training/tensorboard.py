"""Writes metrics as TensorBoard event files.

TensorBoard's own writer is not used, because a full disk would kill its background thread with a traceback.
"""

import io
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from road_aar.storage.files import write_bytes


def write_epoch(folder: Path, row: dict[str, Any]) -> None:
    """Write the float metrics of one epoch's `row` to a TensorBoard event file in `folder`.

    Each epoch has its own file, so recording an epoch again replaces its values.
    """
    values = [{"tag": name, "simple_value": value} for name, value in row.items() if isinstance(value, float)]
    stream = io.BytesIO()
    RecordWriter(stream).write(
        Event(wall_time=time.time(), step=row["epoch"], summary={"value": values}).SerializeToString()
    )
    write_bytes(folder / f"events.out.tfevents.{row['epoch']:06d}", stream.getbuffer())
