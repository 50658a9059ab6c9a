"""The rows of a SQL query. No credential reaches a message."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from gapfit.core.addresses import cause_of
from gapfit.errors import DataError, StudyError, private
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
            "Set it to the database's SQLAlchemy URL, with the user and password."
        )
    try:
        engine = sqlalchemy.create_engine(re.sub("^postgres:", "postgresql:", url), poolclass=sqlalchemy.NullPool)
        connection = engine.connect()
    except Exception as error:  # each driver has errors of its own
        failure = f"Cannot connect to the database in {source.connection_env or 'connection'}: {_cause(error, url)}"
    else:
        try:
            with connection:
                connection.execution_options(stream_results=True, no_parameters=True)
                if engine.dialect.name == "postgresql":
                    connection.execution_options(postgresql_readonly=True)
                elif engine.dialect.name == "sqlite":  # its driver commits DROP and the like at once
                    connection.exec_driver_sql("PRAGMA query_only = ON")
                with connection.exec_driver_sql(str(source.query)) as result:
                    blocks = (block_of(list(zip(*rows, strict=True))) for rows in result.partitions(BLOCK_ROWS))
                    yield Cells(header(result.keys()), blocks)
            return
        except sqlalchemy.exc.SQLAlchemyError as error:
            cause = _cause(error, url)
            if isinstance(error, sqlalchemy.exc.DataError):  # the database quotes the cell
                cause = private(cause, "a value does not suit it.")
            failure = f"The query failed: {cause}"
    raise DataError(failure)  # outside the handlers, so that the driver's error is not attached to it


def _cause(error: Exception, url: str) -> str:
    return cause_of(getattr(error, "orig", None) or error, url)
