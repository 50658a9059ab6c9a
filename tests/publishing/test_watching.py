"""A look at a source reads it only if its size, time or ETag has moved."""

import os
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from gapfit.errors import DataError
from gapfit.publishing import watching
from gapfit.study import Source


class Tagging(SimpleHTTPRequestHandler):
    def end_headers(self):
        if (path := Path(self.translate_path(self.path))).exists():
            self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        super().end_headers()


@pytest.fixture
def served(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Tagging, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("prefix", ["{folder}", "file://{folder}", "{served}"])
def test_a_look_reads_only_what_may_have_changed(tmp_path, served, monkeypatch, prefix):
    path, source = tmp_path / "data.csv", Source(path=f"{prefix.format(folder=tmp_path, served=served)}/data.csv")
    fingerprint, reads, cursor, seen = watching.fingerprint, [], None, []
    monkeypatch.setattr(watching, "fingerprint", lambda given: reads.append(1) or fingerprint(given))
    for second, text in enumerate(["x\n1", None, "x\n1", None, "x\n2", "x\n1"]):
        if text:
            path.write_text(text)
            os.utime(path, (second, second))
        changed, cursor = watching.look(source, cursor)
        seen.append((changed, len(reads)))
    assert seen == [(True, 1), (False, 1), (False, 2), (False, 2), (True, 3), (True, 4)]
    path.unlink()
    with pytest.raises(DataError, match=r"data\.csv"):
        watching.look(source, cursor)
