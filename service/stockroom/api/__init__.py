"""The HTTP API: the handlers' types give both the checks of a request and the OpenAPI document."""

from stockroom.api import deliveries, jobs, openapi, orders, products  # noqa: F401  (they register)
from stockroom.api.bodies import EarlyAnswers
from stockroom.api.errors import EXCEPTION_HANDLERS
from stockroom.api.guards import guarded
from stockroom.api.operation import routes

__all__ = ["EXCEPTION_HANDLERS", "EarlyAnswers", "guarded", "routes"]
