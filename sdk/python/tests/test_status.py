import pytest
from google.protobuf.wrappers_pb2 import Int32Value, StringValue

from goplugin import Code, InvalidHandleError, StatusError
from goplugin._status import Errors


class MissingError(KeyError):
    def __init__(self, table, key):
        super().__init__(table, key)


class QuotaError(StatusError):
    def __init__(self):
        super().__init__(Code.RESOURCE_EXHAUSTED, "over quota")


errors = Errors({"missing": MissingError, "quota": QuotaError, "syntax": SyntaxError})


def round_trip(error):
    return errors.decode(errors.encode(error).serialize())


def raised(error):
    try:
        raise error
    except BaseException as caught:
        return caught


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (MissingError("users", 1), Code.UNKNOWN),
        (QuotaError(), Code.RESOURCE_EXHAUSTED),
        (InvalidHandleError("gone"), Code.FAILED_PRECONDITION),
        (FileNotFoundError(2, "gone"), Code.UNKNOWN),
        (PermissionError(), Code.UNKNOWN),
        (TimeoutError(), Code.DEADLINE_EXCEEDED),
        (NotImplementedError("later"), Code.UNIMPLEMENTED),
    ],
)
def test_an_error_keeps_its_class(error, code):
    got = round_trip(error)
    assert isinstance(got, type(error))
    assert isinstance(got, StatusError)
    assert (got.code, str(got)) == (code, str(error) or type(error).__name__)


def test_a_received_error_is_passed_on_unchanged():
    first = errors.encode(StatusError(Code.DEADLINE_EXCEEDED, "late", sentinels=["unregistered"]))
    assert errors.encode(errors.decode(first.serialize())) == first


def test_details_are_found_by_type():
    got = round_trip(StatusError(Code.ABORTED, details=[StringValue(value="a"), Int32Value(value=1)], sentinels="x"))
    assert got.details_of(Int32Value) == [Int32Value(value=1)]
    assert (len(got.details), got.sentinels) == (2, {"x"})


def test_sentinels_whose_classes_cannot_be_combined_keep_their_names():
    assert round_trip(StatusError(Code.UNKNOWN, sentinels=["syntax", "fs.exist"])).sentinels == {"syntax", "fs.exist"}


def test_a_cause_gives_a_status_its_sentinel_but_does_not_excuse_a_panic():
    status, bug = StatusError(Code.NOT_FOUND), RuntimeError("bug")
    status.__cause__ = bug.__cause__ = FileNotFoundError()
    assert round_trip(status).sentinels == {"fs.not_exist"}
    assert errors.encode(bug).panic is not None


def test_a_panic_in_a_group_is_not_hidden_by_a_status():
    got = errors.encode(raised(ExceptionGroup("tasks", [QuotaError(), ValueError("bug")]))).panic
    assert "ValueError: bug" in got.stack


def test_a_message_need_not_be_unicode():
    assert round_trip(StatusError(Code.UNKNOWN, "name\udcff")).message == "name\\udcff"


def test_a_long_message_leaves_room_for_the_traceback():
    got = errors.encode(raised(ValueError("é" * 100_000))).panic
    assert len(got.value.encode()) <= 16 << 10
    assert "in raised" in got.stack
