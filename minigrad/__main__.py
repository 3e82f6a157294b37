"""`python -m minigrad`."""

from minigrad.cli import app

if __name__ == "__main__":
    app(prog_name="python -m minigrad")
