import io
import re
import sys
import types

import pytest

from mxtrain.job import progress as module
from mxtrain.job.progress import PROGRESS_VARIABLE, TICK, progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _every_pass_is_long(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv(PROGRESS_VARIABLE, raising=False)
    for name, value in {"_DELAY_SECONDS": 0, "_INTERVAL_SECONDS": 1e-9, "_own_bars": None}.items():
        monkeypatch.setattr(module, name, value)


def fail_midway(monkeypatch, stream):
    monkeypatch.setattr(sys, "stderr", stream)
    with pytest.raises(KeyError), progress("Reading [b]", 2000) as advance:
        advance(1200)
        raise KeyError
    return stream.getvalue()


def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    shown = fail_midway(monkeypatch, Terminal())
    assert re.search(r"Reading \[b\].*1,200 of 2,000", shown)
    assert shown.rfind("\x1b[?25h") > shown.rfind("\x1b[?25l") >= 0
    assert isinstance(sys.stderr, Terminal)


def test_a_program_may_replace_its_streams_with_plain_writers(monkeypatch):
    writer = types.SimpleNamespace(write=len, flush=int, getvalue=str)
    monkeypatch.setattr(sys, "stdout", writer)
    assert "1,200 of 2,000" in fail_midway(monkeypatch, Terminal())
    assert fail_midway(monkeypatch, writer) == ""


def test_a_pipe_and_a_short_pass_get_nothing(monkeypatch):
    assert fail_midway(monkeypatch, io.StringIO()) == ""
    monkeypatch.setattr(module, "_DELAY_SECONDS", 1000)
    assert fail_midway(monkeypatch, Terminal()) == ""


def test_a_local_jobs_host_sends_lines_instead(monkeypatch, capsys):
    monkeypatch.setenv(PROGRESS_VARIABLE, "1")
    assert fail_midway(monkeypatch, Terminal()) == ""
    assert TICK.findall(capsys.readouterr().out) == [
        ("1200", "2000", "Reading [b]"),
        ("2000", "2000", "Reading [b]"),
    ]
