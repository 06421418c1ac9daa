"""Plain values that every layer uses: dtypes, layouts and nested containers."""
