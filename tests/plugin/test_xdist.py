"""Where repro/plugin/fleet.py reaches into xdist and execnet, should those parts move."""

import inspect

import execnet
import pytest
from execnet.gateway_socket import SocketIO
from xdist.dsession import DSession
from xdist.scheduler import EachScheduling, LoadScheduling


@pytest.mark.parametrize(
    ("owner", "uses"),
    [
        (DSession, ["def _clone_node(self, node", "self._clone_node(", "self.loop_once()"]),
        (DSession, ["def worker_errordown(self, node", "keyboard-interrupt"]),
        (DSession, ["self._active_nodes", "self.shuttingdown", "self.sched"]),
        (EachScheduling, ["self._removed2pending", "self.collection_is_completed"]),
        (EachScheduling, ["self.node2collection", "self.numnodes", "def schedule(self)"]),
        (LoadScheduling, ["self.node2collection", "self.numnodes", "def collection_is_completed"]),
        (SocketIO, ["def close_read(self)"]),
        (execnet.gateway_base.BaseGateway, ["self._io ="]),
    ],
)
def test_the_private_parts_are_where_the_fleet_expects_them(owner, uses):
    source = inspect.getsource(owner)
    missing = [use for use in uses if use not in source]
    assert not missing, (
        f"{owner.__name__} has changed: update fleet.py, then pyproject.toml's range"
    )
