"""Lazy construction and shutdown of a project's services."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from toolcrib.settings import Settings


class BaseContainer:
    def __init__(self, project: Path, settings: Settings) -> None:
        self.project = project
        self.settings = settings
        self._created_services: list[Any] = []

    def cache_service[Service](self, name: str, service: Service) -> Service:
        """Store `service` as the attribute `name` and return it. If another thread stored one first, return that."""
        cached_service: Service = vars(self).setdefault(name, service)
        if cached_service is service:
            self._created_services.append(service)
        return cached_service

    async def aclose(self) -> None:
        """Call `aclose` or `close` on each service that has one. A service is closed before its dependencies."""
        while self._created_services:
            service = self._created_services.pop()
            if hasattr(service, "aclose"):
                await service.aclose()
            elif hasattr(service, "close"):
                service.close()


class singleton[Service]:
    """Like `functools.cached_property`, but all threads get the same instance and the container closes it.

    A factory that imports its class in its body keeps that import out of start-up.
    """

    def __init__(self, factory: Callable[[Any], Service]) -> None:
        self._factory = factory

    def __get__(self, container: BaseContainer, owner: type | None = None) -> Service:
        return container.cache_service(self._factory.__name__, self._factory(container))
