"""Whether Ray itself is still there. When it is not, its calls wait for ever, or end the driver without a word."""

import time

import psutil
from ray.exceptions import RayError
from ray.experimental import internal_kv

from marl_ray.runtime.actors import HEARTBEATS

ASKING_SECONDS, ANSWER_SECONDS = 3.0, 2.0
SILENT_SECONDS = 30.0  # after 60, Ray ends every process that cannot reach the head


class Health:
    def __init__(self, node_id: str) -> None:
        """Ray's processes on this machine are watched directly. A head elsewhere is asked now and then."""
        found = [it for it in psutil.process_iter(["name"]) if it.info["name"] in ("raylet", "gcs_server")]
        self._raylet = next((it for it in found if f"--node_id={node_id}" in _words(it)), None)
        logs = {word for word in _words(self._raylet) if word.startswith("--log_dir=")}
        self._head = next((it for it in found if it.info["name"] == "gcs_server" and logs & {*_words(it)}), None)
        self._asked = self._answered = time.monotonic()
        self.head_lost = self.node_lost = False

    def look(self) -> str:
        """What has been lost, or ''."""
        now = time.monotonic()
        if now - self._asked > ASKING_SECONDS and not _dead(self._head):
            self.stored("ping")
            self._asked = time.monotonic()
            self.head_lost = self._asked - self._answered > SILENT_SECONDS
        self.head_lost |= _dead(self._head)
        self.node_lost = _dead(self._raylet)
        if self.head_lost:
            return "Ray's head has died or stopped answering"
        return "Ray's raylet on this machine has died" if self.node_lost else ""

    def stored(self, key: str, remove: bool = False) -> bytes | None:
        """A value from the head's key-value store, or None if it has none or does not answer."""
        client, value = internal_kv.internal_kv_get_gcs_client(), None
        try:
            if remove:
                client.internal_kv_del(key.encode(), False, HEARTBEATS.encode(), timeout=ANSWER_SECONDS)
            else:
                value = client.internal_kv_get(key.encode(), HEARTBEATS.encode(), timeout=ANSWER_SECONDS)
        except RayError:
            return None
        self._answered = time.monotonic()
        return value


def _words(process: psutil.Process | None) -> list[str]:
    try:
        return process.cmdline() if process else []
    except psutil.Error:
        return []


def _dead(process: psutil.Process | None) -> bool:
    try:
        return process is not None and process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
