"""The command line, papermill runs, sweeps and reports."""
