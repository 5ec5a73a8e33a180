from goplugin import Code, StatusError, _text
from goplugin._status import Errors

FORGERY = 'a\n[ERROR] forged\n  File "forged", line 1'


def test_what_could_end_a_line_or_move_the_cursor_is_escaped():
    assert _text.line("é\ta\nb\r\x1b[2J\x9b\u2028\u202e") == "é\ta\\nb\\r\\x1b[2J\\x9b\\u2028\\u202e"


def test_a_word_of_a_suggested_command_is_quoted():
    assert [_text.shell_word(word) for word in ("dir/a.py", "x;>y", "a\nb")] == ["dir/a.py", "'x;>y'", "'a\\nb'"]


def test_no_message_in_a_traceback_starts_a_line():
    try:
        raise ExceptionGroup("all", [ValueError(FORGERY)]) from StatusError(Code.ABORTED, FORGERY)
    except ExceptionGroup as error:
        lines = [line.lstrip(" |") for line in Errors({}).explain(error).splitlines()]
    assert any(line.startswith(f'File "{__file__}"') for line in lines)
    assert [line for line in lines if line.startswith(("[ERROR]", 'File "forged"'))] == []
