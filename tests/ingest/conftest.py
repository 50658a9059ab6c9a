import pytest


@pytest.fixture
def save(tmp_path):
    """Write text to a file, and return its path as a string."""

    def write(text, name="data.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return write
