import pytest

import psrf_hmm as ph


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments, name="data", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(ph.read_sequences(tmp_path / name, *arguments, **options))

    return read
