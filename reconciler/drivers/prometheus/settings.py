"""The settings of the `prometheus` meter and telemetry source."""

from typing import Annotated, Literal

from pydantic import Field

from reconciler.model.documents.drivers import DeviceSettings, MeterSettings, TelemetrySettings
from reconciler.model.documents.fields import Timeout


class PrometheusQuery(DeviceSettings):
    """Some series of a Prometheus server."""

    implementation = "reconciler.drivers.prometheus.driver:Prometheus"

    type: Literal["prometheus"]
    """The kind of source."""
    url: str
    """Where the server answers, without `/api/v1`."""
    query: str
    """A bare selector, such as `DCGM_FI_DEV_POWER_USAGE{cluster="a"}`."""
    scale: Annotated[float, Field(gt=0)] = 1
    """Each value times this is watts."""
    max_age: Timeout = 30
    """A sample older than this is unknown."""


class PrometheusMeterSettings(PrometheusQuery, MeterSettings):
    """An element's draw, as the sum of some series."""

    series: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    """With fewer series than this, the reading is unknown."""


class PrometheusTelemetrySettings(PrometheusQuery, TelemetrySettings):
    """Every GPU's draw, as one series each."""
