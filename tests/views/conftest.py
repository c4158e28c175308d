import pytest


@pytest.fixture
def upload_files():
    """Return a function that sends `{name: bytes}` to a panel's microphone, as the browser does."""

    def send_files(panel, files):
        for number, (name, content) in enumerate(files.items(), 1):
            header = {"name": name, "offset": 0, "last_chunk": True, "number": number, "count": len(files)}
            panel.microphone._handle_message(None, header, [memoryview(content)])

    return send_files
