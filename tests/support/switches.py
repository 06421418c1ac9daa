"""For tests whose parameters depend on one of the switches in conftest.py."""


def is_switched_on(metafunc, switch):
    assert switch in metafunc.fixturenames, f"{metafunc.function} needs the fixture {switch}, for --only-switched"
    return metafunc.config.getoption(switch)
