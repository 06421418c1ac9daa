"""Writes the index of names that load on first use, the type stubs and tests/project/public_api.txt."""

import subprocess
import sys

if __name__ == "__main__":
    # The rest needs a numtensor that has read the new index.
    subprocess.run([sys.executable, "-m", "tests.support.api_files.index"], check=True)

    from tests.support.api_files import listing, stubs

    for path, text in {**stubs.all_stubs(), listing.RECORD: "\n".join(listing.public_api()) + "\n"}.items():
        path.write_text(text, encoding="utf-8")
