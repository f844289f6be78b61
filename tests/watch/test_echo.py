import io
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from repro.watch.echo import Echo

PIECES = st.sampled_from(
    [b":", b"::", b"#", b"##[", b"vso", b"[", b" ", b"\n", b"\r", b"a", b"\xff"]
)


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(PIECES, max_size=3).map(b"".join)))
def test_however_output_is_cut_up_it_arrives_whole_and_holds_no_command(writes):
    stream = io.BytesIO()
    echo = Echo(stream)
    for data in writes:
        echo(data)
    echo.finish()
    assert stream.getvalue().replace(b"\\", b"") == b"".join(writes) + b"\n"
    assert not re.search(rb"(?:^|[\r\n]) *::|##\w*\[", stream.getvalue())
