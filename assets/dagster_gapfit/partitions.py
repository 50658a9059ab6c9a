"""A study's segments and periods as Dagster's partitions."""

import re
from collections.abc import Collection
from urllib.parse import unquote

import dagster as dg

from dagster_gapfit.names import named
from gapfit.ingest.partitions import segment_identity
from gapfit.study import Partition, Study

# What has a meaning in a key, in a range of keys, in a path, or in the SQL that a host's IO manager makes of a key.
_SPECIAL = re.compile(r"""[%|,\[\]/\\'"\x00-\x1f]|\.(?=\.)|^\.$""")


def partitions_def(study: Study) -> dg.PartitionsDefinition | None:
    """Periods are known from the study. Segments are known only from the data, so they are added as they are found."""
    dimensions: dict[str, dg.PartitionsDefinition] = {}
    if periods := study.periods:
        dimensions["period"] = dg.TimeWindowPartitionsDefinition(
            start=str(periods.start), fmt="%Y-%m-%d", timezone=periods.timezone, cron_schedule=periods.cron
        )
    if study.segments:
        dimensions["segment"] = dg.DynamicPartitionsDefinition(name=named(study, "segments"))
    return dg.MultiPartitionsDefinition(dimensions) if len(dimensions) > 1 else next(iter(dimensions.values()), None)


def partition_key(partition: Partition) -> str | None:
    """`2024-03-01`, `north` or `2024-03-01|north`. A segment's special characters are written as in a URL."""
    segment = partition.segment and _SPECIAL.sub(lambda found: f"%{ord(found[0]):02X}", partition.segment)
    if segment and partition.period:
        return dg.MultiPartitionKey({"period": partition.period, "segment": segment})
    return segment or partition.period


def partition_of(study: Study, key: str) -> Partition:
    """The inverse of `partition_key`."""
    period, _, segment = key.partition("|") if study.periods else (None, "", key)
    return Partition(segment=unquote(segment) if study.segments else None, period=period)


def add_segments(instance: dg.DagsterInstance, study: Study, names: Collection[str]) -> None:
    """Make segments known to Dagster. Each replaces any other spelling of it, so that it has one partition."""
    dimension, declared = named(study, "segments"), study.column(str(study.segments))
    instance.add_dynamic_partitions(dimension, [str(partition_key(Partition(segment=name))) for name in names])
    identities = {segment_identity(name, declared) for name in names}
    for key in instance.get_dynamic_partitions(dimension):
        if (name := unquote(key)) not in names and segment_identity(name, declared) in identities:
            instance.delete_dynamic_partition(dimension, key)


def known_segments(instance: dg.DagsterInstance, study: Study) -> list[str]:
    """The segments that Dagster knows."""
    return list(map(unquote, instance.get_dynamic_partitions(named(study, "segments"))))
