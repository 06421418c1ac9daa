"""What a traced call reads of Python's state, and the check that it is still so.

| module | job |
| --- | --- |
| `hooks` | has Python report the functions and instructions that run |
| `watching` | decides which functions are followed |
| `bytecode` | follows one function instruction by instruction, to learn which object each one acts on |
| `access` | says what an attribute, a subscript or a call reads of a given object |
| `snapshot` | holds what was read, and refuses an object that it cannot look into |
| `links`, `objects` | spell what is read as expressions, and know those for each kind of object |
| `purity` | lists the code and the native objects that are trusted |
| `library` | adds what trusted code depends on |
| `arrays`, `caches` | look into NumPy arrays, and into `functools.cache` |
| `guards` | turns a snapshot into a function that checks it |

Nothing is trusted for being unknown. Python code is followed, the standard library's too, until it ends in native
code. If that is not listed as pure, the call is not replayed.
"""
