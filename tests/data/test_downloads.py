import contextlib
import http.server
import threading

import platformdirs
import pytest

from minigrad.data import downloads, read_table

CSV = b"a,b\n1,2\n3,456\n"


def answer(body, status=200, kind="text/csv", length=None):
    return f"HTTP/1.1 {status} X\nContent-Type: {kind}\nContent-Length: {length or len(body)}\n\n".encode() + body


CHUNKED = b"HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n%x\r\n%s\r\n" % (len(CSV), CSV)


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Gives the URL of a local server that sends these answers, one to each request."""
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    waiting = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(waiting.pop(0))

    def serve(*answers):
        waiting.extend(answers)
        return f"http://127.0.0.1:{server.server_port}/table.csv"

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield serve
        server.shutdown()


@pytest.mark.parametrize("whole", [answer(CSV), CHUNKED + b"0\r\n\r\n"])
def test_a_url_is_downloaded_once(serve, whole):
    url = serve(whole, answer(b"", 404))
    assert read_table(url)["b"].tolist() == [2, 456]
    with pytest.raises(ValueError, match="no column 'z'"):
        read_table(url, text="z")
    assert read_table(url)["b"].tolist() == [2, 456]


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (answer(b"<!DOCTYPE html><p>Sign in", kind="text/html"), ValueError),
        (answer(b"Please sign in"), ValueError),
        (answer(b"Sign in\nto go on", kind="text/html"), None),
        (answer(b'{"error": "sign in"}'), None),
        (answer(CSV[:-2], length=len(CSV)), OSError),
        (answer(CSV[:-2], 206), OSError),
        (answer(b"", 404), OSError),
        (CHUNKED, OSError),
        (b"HTTP/1.0 200 OK\n\n" + CSV[:-2], None),
    ],
)
def test_a_bad_answer_is_not_kept(serve, tmp_path, bad, error):
    url = serve(bad, answer(CSV))
    with pytest.raises(error) if error else contextlib.nullcontext():
        read_table(url)
    assert not list((tmp_path / "cache" / "tables").iterdir())
    assert read_table(url)["b"].tolist() == [2, 456]


def test_a_terminal_gets_a_progress_bar(serve, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    read_table(serve(answer(CSV)))
    assert "Downloading" in capsys.readouterr().err


def test_the_size_limit(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_BYTES", 5)
    (tmp_path / "table.csv").write_bytes(CSV)
    for source in (tmp_path / "table.csv", serve(answer(CSV))):
        with pytest.raises(ValueError, match="limit of 5 bytes"):
            read_table(source)
    assert not list((tmp_path / "cache" / "tables").iterdir())


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        read_table(tmp_path / "absent.csv")
