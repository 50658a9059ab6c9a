"""Tell someone when a model is held or blocked, or fails its evaluation. An alert on failed runs would miss those."""

import json
from collections.abc import Callable

import dagster as dg

from dagster_gapfit.history import Event, events
from dagster_gapfit.names import ALERT, SEGMENT, STAGE, STORE, written
from dagster_gapfit.traits import traits_of


def alert_sensor(send: Callable[[str], object], *, name: str = "gapfit_alerts") -> dg.SensorDefinition:
    """A sensor that calls `send` with a message for each run, of any study beside it, that a person should look at.

    That is a run whose model is held or blocked, or whose evaluation finds the champion at fault.

    Parameters
    ----------
    send
        Posts a text: to a chat, a pager or a log. If it raises, each later tick tries again from that message, and
        fails until it is sent.
    name
        The sensor's, where there are several.

    Examples
    --------
    >>> alerts = alert_sensor(print)
    >>> alerts.name
    'gapfit_alerts'
    """

    @dg.sensor(
        name=name,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Alert on a held, blocked or failing model.",
    )
    def tick(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        assert context.repository_def is not None
        seen, sent = json.loads(context.cursor or "{}"), 0
        for key, assets_def in context.repository_def.assets_defs_by_key.items():
            if not (titles := traits_of(str(assets_def.get_asset_spec(key).metadata.get(STAGE))).says):
                continue
            asset = written(key)
            for event in _news(context.instance, key, seen.get(asset) or None):
                if event.metadata.get(ALERT):
                    try:
                        send(_message(asset, event, titles))
                    except Exception as error:
                        if not sent:
                            raise
                        # Dagster drops the cursor of a tick that fails, so what was sent would be sent again.
                        context.update_cursor(json.dumps(seen))
                        return dg.SkipReason(f"Alerts sent: {sent}. The next raised {type(error).__name__}, and waits.")
                    sent += 1
                seen[asset] = event.number
        context.update_cursor(json.dumps(seen))
        return dg.SkipReason(f"Alerts sent: {sent}.")

    return tick


def _news(instance: dg.DagsterInstance, key: dg.AssetKey, after: int | None) -> list[Event]:
    """An asset's decisions since the last tick, oldest first, less those that a later one has overtaken.

    That is one for the same segment, and the same or a newer period. A partition's key begins with its period.
    Decisions in a launchpad's other store are not about the study's champion, so they neither alert nor overtake.
    """
    news, newest = [], dict[str | None, str]()
    for event in events(instance, key, after=after):
        segment, partition = event.metadata.get(SEGMENT), event.partition or ""
        if STORE not in event.metadata and (segment not in newest or partition > newest[segment]):
            news.append(event)
            newest[segment] = partition
    return news[::-1]


def _message(name: str, event: Event, titles: tuple[str, ...]) -> str:
    said = " ".join(event.metadata[title] for title in titles if title in event.metadata)
    where = f" ({event.partition})" if event.partition else ""
    return f"{name}{where}: {said} The run is {event.run_id}."
