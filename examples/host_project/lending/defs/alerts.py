"""An alert on a held or blocked model, in one line. A chat's or a pager's client would take the logger's place."""

import logging

from dagster_gapfit import alert_sensor

alerts = alert_sensor(logging.getLogger("lending.alerts").warning)
