# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""A pytest plugin that shares the suite between xdist's workers, for the Makefile."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pytest

_SHARED_SCOPES = ("package", "session")
# Each stops one of the shared servers that are running.
_stops: list[Callable[[], None]] = []


def _is_shared_server(fixture: pytest.FixtureDef[Any]) -> bool:
    return fixture.argname.endswith("server") and fixture.scope in _SHARED_SCOPES


def _shared_servers(item: pytest.Function) -> Iterator[str]:
    """The test's `*server` fixtures that outlive its file, each by a unique name."""
    for name, definitions in item._fixtureinfo.name2fixturedefs.items():
        fixture = definitions[-1]
        if _is_shared_server(fixture):
            yield f"{fixture.func.__module__}.{name}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    """Keep a file on one worker, and with it every file that shares its server.

    Groups with a server or slow tests go first, so that the workers end on short
    files and finish together.
    """
    files = defaultdict(list)
    for item in items:
        files[item.nodeid.split("::")[0]].append(item)

    groups: dict[str, list[pytest.Function]] = defaultdict(list)
    for file, tests in files.items():
        servers = [server for test in tests for server in _shared_servers(test)]
        groups[max(servers, key=servers.count, default=file)] += tests

    def is_short(group: str) -> tuple[bool, bool]:
        slow = any(test.get_closest_marker("slow_test") for test in groups[group])
        return group in files, not slow

    items.clear()
    for group in sorted(groups, key=is_short):
        for test in groups[group]:
            test.add_marker(pytest.mark.xdist_group(group))
            items.append(test)


def pytest_fixture_setup(fixturedef: pytest.FixtureDef[Any], request: Any) -> None:
    if _is_shared_server(fixturedef):
        _stops.append(partial(fixturedef.finish, request))


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Stop a group's servers when it ends, since each takes nearly 3 GB."""
    group = item.get_closest_marker("xdist_group")
    if nextitem and nextitem.get_closest_marker("xdist_group") != group:
        while _stops:
            _stops.pop()()
