"""`tsq service`."""

from tsq.admin import service
from tsq.cli.grammar import switch
from tsq.cli.notes import say_each
from tsq.home import units
from tsq.home.paths import Home


def service_install(
    force: bool = switch("--force", "Even without lingering, or over another unit."),
) -> None:
    """Install, enable and start the service, and turn lingering on."""
    say_each(service.install(Home(), force))
    print("installed and started", units.service_of(Home()))


def service_uninstall() -> None:
    """Remove the service. Running jobs go on."""
    unit = units.service_of(Home())
    service.uninstall(Home())
    print("removed", unit)
