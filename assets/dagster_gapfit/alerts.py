"""Tell someone when a model is held or blocked. A held run succeeds, so an alert on failed runs would miss it."""

import json
from collections.abc import Callable
from itertools import islice

import dagster as dg

from dagster_gapfit.history import events
from dagster_gapfit.names import ACTION, ADVICE, DECISION, REASON, STAGE, written


def alert_sensor(send: Callable[[str], object], *, name: str = "gapfit_alerts") -> dg.SensorDefinition:
    """A sensor that calls `send` with a message for each model that is held or blocked, in any study beside it.

    Parameters
    ----------
    send
        Posts a text: to a chat, a pager or a log. If it raises, the tick fails and the next one tries again.
    name
        The sensor's, where there are several.

    Examples
    --------
    >>> alerts = alert_sensor(print)
    >>> alerts.name
    'gapfit_alerts'
    """

    @dg.sensor(
        name=name, default_status=dg.DefaultSensorStatus.RUNNING, description="Alert on a held or blocked model."
    )
    def tick(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        assert context.repository_def is not None
        seen, sent = json.loads(context.cursor or "{}"), 0
        for key, assets_def in context.repository_def.assets_defs_by_key.items():
            if assets_def.get_asset_spec(key).metadata.get(STAGE) != "model":
                continue
            after = seen.get(written(key))
            # Of what happened before the sensor was there, only the last decision still matters.
            fresh = list(islice(events(context.instance, key, after=after or None), 1 if after is None else None))
            seen.setdefault(written(key), 0)
            for event in reversed(fresh):
                if event.metadata.get(ACTION) in ("held", "blocked"):
                    said = " ".join(event.metadata[t] for t in (DECISION, REASON, ADVICE) if t in event.metadata)
                    where = f" ({event.partition})" if event.partition else ""
                    send(f"{written(key)}{where}: {said} The run is {event.run_id}.")
                    sent += 1
                seen[written(key)] = event.number
        context.update_cursor(json.dumps(seen))
        return dg.SkipReason(f"Alerts sent: {sent}.")

    return tick
