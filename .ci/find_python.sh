# The first of these versions of Python that is on PATH or in pyenv. It fails if there is none.
find_python() {
    local version candidate
    for version in "$@"; do
        for candidate in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
            if "$candidate" -c 'import ensurepip' 2> /dev/null; then echo "$candidate"; return; fi
        done
    done
    return 1
}
