"""The blocks that Ctrl-C cannot split do and undo what they say."""

from types import SimpleNamespace

import pytest

from numtensor.base.interrupts import append_to, prepend_to, push_with, set_attribute, set_item, set_with, temporarily


def test_each_kind_of_change_is_made_and_undone():
    table, owner, items, stack, settings = {"old": 1}, SimpleNamespace(field=1), [1], [], []

    def seen():
        return dict(table), owner.field, list(items), list(stack), list(settings)

    block = temporarily(
        set_item(table, "old", 2),
        set_item(table, "new", 3),
        set_attribute(owner, "field", 2),
        prepend_to(items, 0),
        append_to(items, 2),
        push_with(stack.append, 1, pop=stack.pop),
        set_with(settings.append, "on", afterwards="off"),
    )
    assert seen() == ({"old": 1}, 1, [1], [], [])
    with block:
        assert seen() == ({"old": 2, "new": 3}, 2, [0, 1, 2], [1], ["on"])
    assert seen() == ({"old": 1}, 1, [1], [], ["on", "off"])


def test_an_exception_passes_through_and_an_item_that_was_set_twice_is_restored():
    table = {"key": 0}
    with pytest.raises(ZeroDivisionError), temporarily(set_item(table, "key", 1), set_item(table, "key", 2)):
        raise ZeroDivisionError
    assert table == {"key": 0}
