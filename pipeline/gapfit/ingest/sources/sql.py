"""The rows of a SQL query. No credential reaches a message."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from gapfit.errors import DataError, StudyError
from gapfit.ingest.sources.cells import BLOCK_ROWS, Cells, block_of, header
from gapfit.study import Source


@contextmanager
def read_query(source: Source) -> Iterator[Cells]:
    """Run the source's query, in a transaction that is never committed."""
    try:
        import sqlalchemy
    except ImportError:
        raise DataError("Reading a query needs SQLAlchemy: pip install 'gapfit[sql]'.") from None
    url = source.connection or os.environ.get(str(source.connection_env))
    if not url:
        raise StudyError(
            f"The environment variable {source.connection_env} is not set. "
            "Set it to the database's URL, such as postgresql://USER:PASSWORD@HOST/DATABASE."
        )
    try:
        engine = sqlalchemy.create_engine(re.sub("^postgres:", "postgresql:", url), poolclass=sqlalchemy.NullPool)
        connection = engine.connect()
    except Exception as error:  # each driver has errors of its own
        failure = f"Cannot connect to the database in {source.connection_env or 'connection'}: {_redacted(error, url)}"
    else:
        try:
            with connection:
                connection.execution_options(stream_results=True, no_parameters=True)
                if engine.dialect.name == "postgresql":
                    connection.execution_options(postgresql_readonly=True)
                with connection.exec_driver_sql(str(source.query)) as result:
                    blocks = (block_of(list(zip(*rows, strict=True))) for rows in result.partitions(BLOCK_ROWS))
                    yield Cells(header(result.keys()), blocks)
            return
        except sqlalchemy.exc.SQLAlchemyError as error:
            failure = f"The query failed: {_redacted(error, url)}"
    raise DataError(failure)  # outside the handlers, so that the driver's error is not attached to it


def _redacted(error: Exception, url: str) -> str:
    """The driver's error message without the URL's secrets, even if a stray @ made a password parse as a host."""
    text = str(getattr(error, "orig", None) or error).strip()
    password = url.rpartition("@")[0].partition("://")[2].partition(":")[2]
    secrets = [
        url,
        password,
        *re.split("[@:/?#]", password),
        *re.findall(r":(?!\d+\b)([^:@/]+)", url),
        *re.findall(r"(?:pass|pwd|secret|token|key)\w*(?:=|%3D)([^&;]+)", url, re.IGNORECASE),
    ]
    for secret in sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
