import pytest

from minigrad.data import read_table


@pytest.fixture
def read(tmp_path):
    """Write the content to a file and read it, as lists with None for NaN."""

    def read(content, **options):
        path = tmp_path / "table.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = read_table(path, **options)
        return {name: [None if v != v else v for v in values.tolist()] for name, values in table.items()}

    return read
