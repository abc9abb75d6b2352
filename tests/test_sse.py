from hypothesis import given
from hypothesis import strategies as st

from stepfleet.sse import SseParser

lines = st.text(st.characters(exclude_characters="\r\n", exclude_categories=["Cs"]), max_size=8)


@given(
    st.lists(st.lists(lines, min_size=1, max_size=3), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 40),
)
def test_events_survive_any_chunking_and_line_ending(events, newline, size):
    frames = [
        [": note", "event: x", *(f"data: {line}" for line in event), "", ""] for event in events
    ]
    stream = "".join(newline.join(frame) for frame in frames).encode()
    parser = SseParser()
    parsed = [e for at in range(0, len(stream), size) for e in parser.feed(stream[at : at + size])]
    assert parsed == ["\n".join(event).encode() for event in events]
