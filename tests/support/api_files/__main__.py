"""Writes the type stubs and tests/project/public_api.txt."""

from tests.support.api_files import listing, stubs

if __name__ == "__main__":
    for path, text in {**stubs.all_stubs(), listing.RECORD: "\n".join(listing.public_api()) + "\n"}.items():
        path.write_text(text, encoding="utf-8")
