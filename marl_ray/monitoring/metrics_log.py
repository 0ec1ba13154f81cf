"""Where metrics go: metrics.jsonl, episodes.jsonl and TensorBoard."""

import io
import json
import textwrap
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from marl_ray.runs.checkpoints import write_file
from marl_ray.runs.folder import EPISODES, METRICS, SET_ASIDE
from marl_ray.support.values import Section, Values

HISTOGRAM = "histogram/"  # histogram/NAME/0, /1 and so on are the shares of NAME's bins


def _append(file: Path, data: bytes) -> None:
    """All of `data` or none, so that a full disk leaves no half record for later ones to follow."""
    with file.open("ab", buffering=0) as stream:
        size = stream.tell()
        if stream.write(data) != len(data):
            stream.truncate(size)
            raise OSError("No space left on device")


class MetricsLog:
    """Writes at once and holds nothing open, so a kill loses no line and a failed write does not spoil the next."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._events = folder / f"events.out.tfevents.{time.time():.6f}"

    def write(self, line: Section) -> None:
        _append(self._folder / METRICS, json.dumps(line).encode() + b"\n")
        values, histograms = [], defaultdict(list)
        for tag, value in line.items():
            if tag.startswith(HISTOGRAM):
                histograms[tag.rpartition("/")[0]].append(value)
            elif tag != "env_steps":
                values.append(Summary.Value(tag=tag, simple_value=value))
        values += [Summary.Value(tag=tag, histo=_histogram(shares)) for tag, shares in histograms.items()]
        self._event(step=line["env_steps"], summary=Summary(value=values))

    def write_episodes(self, episodes: Iterable[Section]) -> None:
        _append(self._folder / EPISODES, "".join(json.dumps(episode) + "\n" for episode in episodes).encode())

    def write_text(self, tag: str, text: str, env_steps: int) -> None:
        """For TensorBoard's Text tab. As an indented block it is shown as it is, and not read as Markdown."""
        block = textwrap.indent("\n".join(text.splitlines()), "    ").encode(errors="replace")
        kind = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text"))
        value = Summary.Value(tag=tag, metadata=kind, tensor=make_tensor_proto(block))
        self._event(step=env_steps, summary=Summary(value=[value]))

    def rewind(self, env_steps: int) -> tuple[Values, int]:
        """Set aside lines that are torn or from after `env_steps`. Returns the last that stays, and how many left."""
        kept, aside, last = _split(self._folder / METRICS, env_steps)
        if aside:
            _append(self._folder / SET_ASIDE, b"".join(aside))
        write_file(self._folder / METRICS, b"".join(kept))
        kept, later, _ = _split(self._folder / EPISODES, env_steps)
        if later:
            write_file(self._folder / EPISODES, b"".join(kept))
        # TensorBoard drops the points at or after a session's start. It takes a run's first start for no restart.
        self._event(step=env_steps + 1, session_log=SessionLog(status=SessionLog.START))
        return last, len(aside)

    def _event(self, **content: object) -> None:
        records = io.BytesIO()
        header = [] if self._events.exists() else [Event(wall_time=time.time(), file_version="brain.Event:2")]
        for event in [*header, Event(wall_time=time.time(), **content)]:
            RecordWriter(records).write(event.SerializeToString())
        _append(self._events, records.getvalue())


def _split(file: Path, env_steps: int) -> tuple[list[bytes], list[bytes], Values]:
    """The whole lines up to `env_steps`, the rest, and the last of the former."""
    kept, aside, last = [], [], {}
    for text in file.read_bytes().splitlines() if file.exists() else []:
        try:
            line = json.loads(text)
        except ValueError:
            line = None
        if line and line["env_steps"] <= env_steps:
            kept.append(text + b"\n")
            last = line
        else:
            aside.append(text + b"\n")
    return kept, aside, last


def _histogram(shares: list[float]) -> HistogramProto:
    """Bin k spans k to k + 1."""
    limits = range(1, len(shares) + 1)
    return HistogramProto(min=0, max=len(shares), num=sum(shares), bucket_limit=limits, bucket=shares)
