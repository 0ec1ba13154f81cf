"""Reading a dataset takes time in proportion to its rows, and memory that does not grow with its observations."""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet

from benchmarks.harness import verdict
from marl_ray.config.model import ModelSettings
from marl_ray.data.spec import TAUGHT
from marl_ray.logs.dataset import Dataset, spec_of

BLOCK = 10_000  # rows: 100 episodes of 50 steps, for two agents


def write(file: Path, blocks: int, width: int) -> None:
    rng, row = np.random.default_rng(0), np.arange(BLOCK)

    def block(number: int) -> pa.Table:
        seen = rng.random((BLOCK, width), np.float32)
        where = {"episode": 100 * number + row // 100, "step": row // 2 % 50, "agent": row % 2}
        done = {"action": 1 * (seen[:, 0] > 0.5), "reward": seen[:, 1], "terminated": row % 100 > 97}
        observation = pa.FixedSizeListArray.from_arrays(seen.ravel(), width)
        return pa.table(where | done | {"observation": observation, "truncated": row < 0})

    with pyarrow.parquet.ParquetWriter(file, block(0).schema, use_dictionary=False, compression=None) as writer:
        for number in range(blocks):
            writer.write_table(block(number))


def reading_seconds(file: Path) -> float:
    began = time.process_time()
    Dataset(str(file), replace(spec_of(str(file)), labels=((TAUGHT, 1),)), ModelSettings()).close()
    return time.process_time() - began


def most_memory(file: Path) -> int:
    """Resident, of a whole run."""
    words = ["--local", "--algo", "bc", "--data", str(file), "--steps", "20000", "--run-dir", str(file.parent / "run")]
    most, run = 0, psutil.Popen([sys.executable, "-m", "marl_ray.train", *words], stdout=subprocess.DEVNULL)
    while run.poll() is None:
        most = max(most, run.memory_info().rss)
        time.sleep(0.05)
    assert run.returncode == 0
    return most


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        few, many, large = (Path(folder) / f"{it}.parquet" for it in ("few", "many", "large"))
        for file, blocks, width in ((few, 10, 16), (many, 100, 16), (large, 250, 256)):
            write(file, blocks, width)
        short, long, size, most = reading_seconds(few), reading_seconds(many), large.stat().st_size, most_memory(large)
    print(f"100,000 rows take {short:.2f} s, and a million {long:.2f} s")
    print(f"a run on {size / 1e9:.2f} GB holds at most {most / 1e9:.2f} GB")
    verdict({"ten times the rows take at most 12 times as long": long <= 12 * short, "it streams": size >= 2 * most})


if __name__ == "__main__":
    main()
