"""SAS, Stata and SPSS hold a date as a count since an epoch. Only the column's display format says that it is one."""

import re

import numpy as np

# For each program: the start of a format, the epoch, and what is counted. The first match holds. A time of day, or a
# length of time, has no epoch.
_SAS = (
    (r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM|...DFDT|\w+8601(D[NTXZ]|LX)", "1960", "s"),
    (r"(TIME(AMPM)?|TOD|HHMM|HOUR|MMSS|NLTIM(E|AP)|\w+8601(T[MXZ]|LZ))[\d.]*$", None, "s"),
    (
        r"(DATE|DAY|DOWNAME|JULDAY|JULIAN|PDJUL[GI]|MONNAME|MONTH|MONYY|QTRR?|YEAR|YYMON|WEEK(DAT[EX]|DAY|[UVW])"
        r"|WORDDAT[EX]|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYQZ|YYWEEK[UVW]|H(EB)?DATE|MINGUO|NENGO"
        r"|NLDATE[A-Z]*|...DF(D[DEN]|DWN|M[NY]|WDX|WKX)|\w+8601DA)[\d.]*$",
        "1960",
        "D",
    ),
)
_FORMATS = {
    "sas": _SAS,
    "xport": _SAS,
    "stata": (
        (r"%-?t[cC](?!.*(CC|YY|[Mm]on|NN|DD|nn|dd))[Hh]", None, "ms"),
        (r"%-?t[cC]", "1960", "ms"),
        (r"%-?t?d", "1960", "D"),
        (r"%-?tw", "1960", "W"),
        (r"%-?tm", "1960", "M"),
        (r"%-?tq", "1960", "3M"),
        (r"%-?th", "1960", "6M"),
        (r"%-?ty", "0000", "Y"),
    ),
    "spss": ((r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR", "1582-10-14", "s"), (r"[DM]?TIME", None, "s")),
}
_MICROSECONDS = {"ms": 1e3, "s": 1e6, "D": 864e8}


def as_times(counts: np.ndarray, program: str, display: str) -> np.ndarray | None:
    """The counts as datetime64[us] or timedelta64[us], a period as its first day; None for any other format."""
    rule = next((rule for rule in _FORMATS[program] if re.match(rule[0], display)), None)
    if rule is None:
        return None
    _, epoch, unit = rule
    if unit in _MICROSECONDS:  # what would overflow stays far off, where the check for sentinels finds it
        spans = np.round(np.clip(counts * _MICROSECONDS[unit], -4e18, 4e18)).astype("m8[us]")
        return spans if epoch is None else np.datetime64(epoch, "us") + spans
    counts = np.floor(np.clip(counts, -1e5, 1e5))
    if unit == "W":  # Stata's year has 52 weeks, the last of them longer
        years, weeks = np.divmod(counts, 52)
        return (np.datetime64(epoch, "Y") + years.astype("m8[Y]")).astype("M8[us]") + weeks.astype("m8[W]")
    return (np.datetime64(epoch, "Y") + counts.astype(f"m8[{unit}]")).astype("M8[us]")
