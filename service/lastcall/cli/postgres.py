"""`lastcall postgres`: the embedded PostgreSQL alone."""

import signal
import time

import click


@click.command()
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False),
    default="lastcall-data",
    envvar="LASTCALL_DATA_DIR",
    show_default=True,
    show_envvar=True,
    help="The folder that keeps the data. It is made if it is missing.",
)
def postgres(data_dir: str) -> None:
    """Run the embedded PostgreSQL alone, for several processes to share.

    Prints its URL once it is ready, and runs until SIGTERM or Ctrl-C.
    """
    from lastcall.postgres import EmbeddedError
    from lastcall.postgres.server import Server

    signals = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        signals.append(signal.SIGHUP)
    received: list[int] = []
    for number in signals:
        signal.signal(number, lambda number, _: received.append(number))

    try:
        server = Server(data_dir)
        try:
            while not (received or server.url.done()):
                time.sleep(0.01)
            if not received:
                click.echo(server.url.result())
            while not received:
                time.sleep(0.1)
        finally:
            server.stop().result()
    except EmbeddedError as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(3) from error  # Start-up failed, as for `lastcall serve`.
    # An exiting interpreter restores the default handlers, and a repeated signal would kill it.
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
