"""The thread that talks to the client while the program computes.

It only keeps flags. The program acts on them in its own thread, at points where it is safe to.
"""

import logging
import mmap
import os
import re
import struct
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gausskit.atomic import atomic_path
from gausskit.boinc import system
from gausskit.boinc.channels import Channel, receive, send
from gausskit.boinc.task import InitData, Task

TICK_SECONDS = 0.1
# Time is counted in ticks, so that a computer waking from hibernation does not see a dead client.
_TICKS_PER_STATUS = 10
_TICKS_PER_PROBE = 100
_TICKS_WITHOUT_HEARTBEAT = 300
_TICKS_FOR_LAST_WORDS = 20

# The layout of BOINC's samples, for their graphics program: update time, fraction done, CPU time;
# no heartbeat, suspended, quit, reread, abort; working set and its limit; network suspended,
# sporadic state. A countdown follows, which the viewer keeps topping up.
_GRAPHICS_TIME = struct.Struct("=d")
_GRAPHICS_STATE = struct.Struct("=3d5i4x2d2i")
_GRAPHICS_COUNTDOWN = struct.Struct("=i4x")
GRAPHICS_BYTES = _GRAPHICS_STATE.size + _GRAPHICS_COUNTDOWN.size

log = logging.getLogger("gausskit.boinc")


class Link:
    """The state that the program and the client tell each other; `memory` is None standalone."""

    def __init__(self, slot: Path, task: Task, memory: mmap.mmap | None) -> None:
        self.task = task
        self.suspended = self.quit = self.abort = self.client_dead = False
        self.fraction_done = 0.0
        self.checkpoint_cpu_time = task.wu_cpu_time
        self.trickles: deque[str] = deque()
        self.graphics: mmap.mmap | None = None
        self._slot, self._memory = slot, memory
        self._trickle_file = slot / "trickle_up.xml"
        self._trickle_unannounced = self._trickle_file.exists()  # left by an earlier run
        self._heartbeat = ""
        self._silent_ticks = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="boinc", daemon=True)
        self._thread.start()

    def cpu_time(self) -> float:
        """CPU seconds of the task's earlier runs, this process and its finished children."""
        times = os.times()
        children = times.children_user + times.children_system
        return self.task.wu_cpu_time + time.process_time() + children

    def close(self) -> None:
        """Stop the thread, and get the final status to the client."""
        self._closing.set()
        self._thread.join()
        if self._memory is not None:
            sent = False
            for _ in range(_TICKS_FOR_LAST_WORDS * (1 + len(self.trickles))):
                self._pass_trickle(self._memory)
                sent = sent or self._send_status(self._memory)
                if self.client_dead or self.abort:
                    break
                if sent and not self.trickles and not self._trickle_unannounced:
                    break
                time.sleep(TICK_SECONDS)
            self._memory.close()
        if self.graphics is not None:
            self._refresh_graphics(self.graphics)
            self.graphics.close()

    def _run(self) -> None:
        tick = 0
        while not self._closing.wait(TICK_SECONDS):
            if self._memory is not None:
                self._obey(receive(self._memory, Channel.CONTROL))
                self._watch_client(receive(self._memory, Channel.HEARTBEAT), tick)
                self._pass_trickle(self._memory)
                if tick % _TICKS_PER_STATUS == 0:
                    self._send_status(self._memory)
            if self.graphics is not None and tick % _TICKS_PER_STATUS == 0:
                self._refresh_graphics(self.graphics)
            tick += 1

    def _obey(self, message: str) -> None:
        if message:
            log.info("the client says %s", message.strip())
        if "<suspend/>" in message:
            self.suspended = True
        if "<resume/>" in message:
            self.suspended = False
        if "<quit/>" in message:
            self.quit = True
        if "<abort/>" in message:
            self.abort = True
        if "<reread_app_info/>" in message and (init_data := InitData(self._slot)).found:
            # The rewritten file counts this run's CPU time too.
            self.task = replace(init_data.task(), wu_cpu_time=self.task.wu_cpu_time)

    def _watch_client(self, heartbeat: str, tick: int) -> None:
        self._silent_ticks += 1
        if "<heartbeat/>" in heartbeat:
            self._heartbeat, self._silent_ticks = heartbeat, 0
        if self.task.client_pid > 0:
            dead = tick % _TICKS_PER_PROBE == 0 and not system.is_alive(self.task.client_pid)
        else:
            dead = self._silent_ticks >= _TICKS_WITHOUT_HEARTBEAT
        if dead and not self.client_dead:
            log.warning("the client has gone")
            self.client_dead = self.quit = True

    def _pass_trickle(self, memory: mmap.mmap) -> None:
        """There is one file for all messages, so each waits until the client has taken the last."""
        if self.trickles and not self._trickle_file.exists():
            with suppress(OSError):  # a full disk: try again at the next tick
                with atomic_path(self._trickle_file) as path:
                    path.write_text(self.trickles[0], "utf-8")
                self.trickles.popleft()
                self._trickle_unannounced = True
        if self._trickle_unannounced and send(memory, Channel.TRICKLE_UP, "<have_new_trickle_up/>"):
            self._trickle_unannounced = False

    def _send_status(self, memory: mmap.mmap) -> bool:
        start, end = self.task.fraction_done_start, self.task.fraction_done_end
        # The client sees a checkpoint only as a change in its CPU time, which hardly moves while a
        # GPU does the work. Hence all the digits.
        status = {
            "checkpoint_cpu_time": self.checkpoint_cpu_time,
            "current_cpu_time": self.cpu_time(),
            "fraction_done": start + self.fraction_done * (end - start),
        }
        text = "".join(f"<{tag}>{value:.15e}</{tag}>\n" for tag, value in status.items())
        return send(memory, Channel.STATUS, text)

    def _refresh_graphics(self, segment: mmap.mmap) -> None:
        (countdown,) = _GRAPHICS_COUNTDOWN.unpack_from(segment, _GRAPHICS_STATE.size)
        if countdown <= 0:
            _GRAPHICS_TIME.pack_into(segment, 0, time.time())
            return
        _GRAPHICS_COUNTDOWN.pack_into(segment, _GRAPHICS_STATE.size, countdown - 1)
        sizes = dict(re.findall(r"<(\w+)>(\d+\.?\d*(?:e[+-]\d+)?)<", self._heartbeat))
        state = (
            *(time.time(), self.fraction_done, self.cpu_time()),
            *(self.client_dead, self.suspended, self.quit, False, self.abort),
            *(float(sizes.get(tag, 0)) for tag in ("wss", "max_wss")),
            *("<network_suspended/>" in self._heartbeat, 0),
        )
        _GRAPHICS_STATE.pack_into(segment, 0, *state)
