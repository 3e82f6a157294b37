import functools
import http.server
import threading

import pooch
import pytest

from minigrad.data import read_table, sources


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The URL of a local server, which serves tmp_path/table.csv."""
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_url_is_downloaded_once(served, tmp_path):
    assert read_table(f"{served}/table.csv")["b"] == [2]
    (tmp_path / "table.csv").unlink()
    assert read_table(f"{served}/table.csv")["b"] == [2]


def test_a_terminal_gets_a_progress_bar(served, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    read_table(f"{served}/table.csv")
    assert "Downloading" in capsys.readouterr().err


def test_a_failed_download_leaves_nothing(served, tmp_path):
    with pytest.raises(OSError, match=r"404.*absent\.csv"):
        read_table(f"{served}/absent.csv")
    assert not list((tmp_path / "cache").iterdir())


def test_the_size_limit(served, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", 5)
    for source in (tmp_path / "table.csv", f"{served}/table.csv"):
        with pytest.raises(ValueError, match="limit of 5 bytes"):
            read_table(source)
    assert not list((tmp_path / "cache").iterdir())


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        read_table(tmp_path / "absent.csv")
