"""The command line: `python -m minigrad devices`."""

import typer

from minigrad.backends import DeviceError, device_names, get_backend

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.callback()
def main() -> None:
    """Train small neural networks, fast."""


def describe(device: str) -> str:
    try:
        backend = get_backend(device)
        return f"{backend.version}; {'compiles' if backend.target else 'does not compile, so runs eagerly'}"
    except DeviceError as error:
        return f"unusable: {error}"
    except Exception as error:  # a plugin's own `version` may raise anything
        return f"no version: {type(error).__name__}: {error}"


@app.command()
def devices() -> None:
    """List each backend: its version, whether it compiles and, if it is unusable, why."""
    lines = {device: describe(device) for device in device_names()}
    lines["auto"] = f"chooses {get_backend('auto').name}"
    width = max(map(len, lines))
    for device, line in lines.items():
        print(f"{device:{width}}  {line}")


if __name__ == "__main__":
    app(prog_name="python -m minigrad")
