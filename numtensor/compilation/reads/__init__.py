"""What a traced call reads of Python's state, and the guard that checks that it is still so.

| module | job |
| --- | --- |
| `hooks` | has Python report the functions and instructions that run |
| `watching` | decides which functions are followed |
| `follower`, `bytecode` | follow one function instruction by instruction, to learn which object each one acts on |
| `access/` | says what a variable, an attribute, a subscript or a call reads of a given object |
| `snapshot` | holds the objects that were reached, each with its links and their values |
| `paths`, `links`, `objects` | the type of a link, the common links, and those of each kind of object |
| `events` | holds links back until something may read them |
| `escapes` | links all of an object that goes where it cannot be followed, or refuses it |
| `array_reads`, `arrays`, `caches` | look into NumPy arrays, and into `functools.cache` |
| `purity` | lists the code and the native objects that are trusted |
| `library` | adds what trusted code depends on |
| `changes` | finds what the call itself has changed |
| `guards` | turns a snapshot into a function that checks it |

Nothing is trusted for being unknown. Python code is followed, the standard library's too, until it ends in native
code. If that is not listed as pure, the call is not replayed.
"""
