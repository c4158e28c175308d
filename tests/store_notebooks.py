"""Execute notebooks on `demo` and store their output, which nbval then compares with. `make notebooks` runs this."""

import os
import sys
import tempfile

import nbclient
import nbformat

from speakerlab.workbook.lab import remove_widget_views

os.environ["TQDM_DISABLE"] = "1"
for path in sys.argv[1:]:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as working_directory:
        nbclient.execute(notebook, cwd=working_directory, record_timing=False, store_widget_state=False)
    notebook.metadata.language_info = {"name": "python"}
    remove_widget_views(notebook)
    nbformat.write(notebook, path)
