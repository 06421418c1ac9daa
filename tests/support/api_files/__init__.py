"""The files that are generated from the public API. `python -m tests.support.api_files` writes them."""
