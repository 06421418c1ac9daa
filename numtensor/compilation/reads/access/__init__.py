"""What a variable, an attribute, a subscript or a call reads of the objects that it acts on.

Each function runs just before the instruction that it stands for, and returns the value that the instruction will give,
or UNKNOWN. It never runs the objects' own code. UNKNOWN is always safe, provided that whatever the value could be has
been passed to `use`.
"""
