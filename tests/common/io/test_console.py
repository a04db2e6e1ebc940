from farmfed.common.io.console import printable


def test_names_cannot_steer_the_terminal():
    assert printable("a\x1b[2J\n\u53f6") == "a\\x1b[2J\\n\u53f6"
