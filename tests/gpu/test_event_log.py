"""Windows' events, in the form and with the values that public reports show.

Event 4101 is from Microsoft's page "Display Driver Timeout Detection and Recovery".
"""

import pytest

from repro.gpu.xids import read_events
from tests.support.cards import GRAPHICS_EXCEPTION, RESET, event

ON_BUS_2B = event("nvlddmkm", 0, 2, r"\Device\Video3", "Error occurred on GPUID: 2b00")


@pytest.mark.parametrize(
    ("xml", "bus", "said"),
    [
        (RESET + GRAPHICS_EXCEPTION, "01", ["stopped responding", "event 13: Video8, Graphics"]),
        (ON_BUS_2B, "2B", ["Error occurred"]),
        (ON_BUS_2B, "01", []),
        (event("Display", 4101, 3, "amdkmdap"), "01", []),
        (event("Display", 4107, 4), "01", []),
        (event("nvlddmkm", 1, 4, "only information"), "01", []),
        ("", "01", []),
    ],
)
def test_only_this_cards_trouble_is_read(xml, bus, said):
    xml = xml.replace("WHEN", "2023-02-09T15:15:31.3464479Z")
    events = list(read_events(xml, f"00000000:{bus}:00.0"))
    assert len(events) == len(said)
    assert all(part in each.text for part, each in zip(said, events, strict=True))
    assert all(each.at == pytest.approx(1675955731.346, abs=0.001) for each in events)
