"""`__torch_function__`: how a subclass of Tensor, another object or a mode takes over the public functions.

Searching each call's arguments would slow down every program, so no function has such a test to begin with. All are
*diverted* to the search at once (`diverting.py`), at the first of three moments:

- a tensor gets a class that overrides them (`classes.admit`);
- a mode is entered;
- an op fails, and an argument turns out to be a *tensor-like*: an object with the method that is no Tensor.

Defining a class is not among them, so importing a library that has one costs nothing.
"""
