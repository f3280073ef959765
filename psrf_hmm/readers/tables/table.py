"""A table of cells, and the one way from its columns to labels, numbers and times."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.readers.labels import Text, value_of, with_gaps
from psrf_hmm.readers.names import place_of, places_of, spelled
from psrf_hmm.readers.options import Options, refusal
from psrf_hmm.readers.tables.parsing import MARKS, Readings, is_clock, number_readings, time_readings
from psrf_hmm.sequences.alphabet import GAP, check_parts, plain_label
from psrf_hmm.sequences.ambiguity import warn_if_misspelled
from psrf_hmm.sequences.columns import TRUTHS, Column, read_column
from psrf_hmm.sequences.ragged import Sequences

NOT_KNOWN = r"(?i)|n/?a|n\.a\.|#n/a|#(?:div/0|value|num|ref)!|<na>|nan|nat|null|none|[-–.?]"
# What is meant as a number, though it may have a unit or a bound. Labels such as 3A and 18-25 are not.
_AMOUNT = r"[-+−(]?[$€£¥]?\s?-?[.,]?\d[\d.,' ]*(?:[%$€£¥kKM)]|\s[^\W\d]{1,4})?|\W{0,2}\d*[.,]\d+\s?\D{0,4}"
_DIGITS_FIRST = r"\W{0,3}\d.*|[A-Z]{3} \d.*"
_NUMBER_OR_DATE = r"\d\d?\.(?:19|20)\d\d|[0-3]\d[0-3]\d(?:19|20)\d\d"
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d{6})?")
_SAY_DATES = "Say how times are written, as in `date_format='%d/%m/%Y %H:%M'` or `date_format='%m/%d/%Y'`"
_NO_TIME = f" is not a number or a time like the others. {_SAY_DATES}, or correct it."
_SAY_MARK = "a decimal mark or a separator of thousands. Give `decimal='.'` or `decimal=','`."
EPOCH_SECONDS = 1e8, 9e9  # 1973 to 2255. A smaller count has no known start, and a larger one a finer unit.
_SAMPLED_ROWS = 1000


@dataclass(frozen=True)
class Table:
    """``frame`` is indexed by what messages call its rows. ``separator`` stood between the cells, if any did.

    ``order`` has the columns that the rows are sorted by, once they are.
    """

    frame: pd.DataFrame
    options: Options
    separator: str | None = None
    order: tuple[int, ...] = ()

    @property
    def names(self) -> list[Any]:
        return list(self.frame)

    def __getitem__(self, place: int) -> pd.Series:
        return self.frame.iloc[:, place]

    def rows(self, chosen: Any) -> "Table":
        """Return the table with these rows, in this order."""
        return replace(self, frame=self.frame.iloc[chosen])

    def place(self, option: str) -> int | None:
        """Return the column that an option names, if it names one."""
        given = getattr(self.options, option)
        place = None if given is None or given == "" else place_of(given, self.names, option)
        self.note(option, given if place is None else self._key(place))
        return place

    def places(self, option: str) -> list[int]:
        """Return the columns that an option names."""
        given = getattr(self.options, option)
        is_text = isinstance(given, str)
        places = [] if given is None or (is_text and not given) else places_of(given, self.names, option)
        is_open = is_text and (not given or (option == "columns" and not self.options.is_measured))
        self.note(option, given if is_open else list(map(self._key, places)) or None)
        return places

    def note(self, option: str, value: Any) -> None:
        """Note what an option came to, for a model to remember."""
        self.options.found[option] = value

    def _key(self, place: int) -> str | int:
        name = self.names[place]
        return name if isinstance(name, str) and name and self.names.count(name) == 1 else place

    def filled(self, places: Iterable[int]) -> "Table":
        """Return the table without its blank rows. Every other row must fill these columns."""
        is_blank = np.zeros(len(self.frame), bool)
        for place in places:
            for row in np.flatnonzero(encoded(self[place]).codes == GAP).tolist():
                if (encoded(self.frame.iloc[row]).codes != GAP).any():
                    lost = " pandas reads a name such as NA as blank, unless given keep_default_na=False."
                    hint = lost if pd.isna(self[place].iloc[row]) else ""
                    raise refusal(
                        f"Row {self.frame.index[row]} has nothing in the column {self.names[place]!r}. Fill "
                        f"it in, or remove the row if it is a note or a total.{hint}"
                    )
                is_blank[row] = True
        return self.rows(~is_blank)

    def symbols(self, cells: Any) -> Sequences:
        """Return cells as one sequence of symbols, with gaps for what is blank or missing."""
        symbols = with_gaps(encoded(cells), self.options.missing)
        for label in symbols.alphabet:
            check_parts(label)
            if isinstance(label, str) and "\n" in label:
                raise refusal(f"The symbol {label[:40]!r} runs over lines. Look for a stray quote before it.")
        if not symbols.alphabet:
            raise refusal("The chosen cells are all blank or missing. Check `symbol_column=` or `columns=`.")
        warn_if_misspelled(symbols)
        return symbols

    def ids(self, place: int | None, cases: Indices) -> tuple[Any, ...] | None:
        """Return the cell in each sequence's first row. Ids are integers if all of them spell integers."""
        if place is None:
            return None
        cells = encoded(self[place].iloc[np.unique(cases, return_index=True)[1]])[0]
        ids = [str(cell) if isinstance(cell, Text) else cell for cell in cells]
        numbers = list(map(value_of, ids))
        return tuple(numbers if set(map(type, numbers)) == {int} else ids)

    def weights(self, cases: Indices) -> Floats | None:
        """Return the weight of each case, given the case of each row. It may stand in one row or in all."""
        if (place := self.place("weight_column")) is None:
            return None
        given = self.column(place, "number")[2]
        weights = pd.Series(given).groupby(cases).first().to_numpy()
        for is_wrong, fault in (
            (np.isnan(weights[cases]), "no weight"),
            (np.abs(weights[cases] - given) > 0, "another weight than an earlier row of its sequence"),
            (given < 0, "a negative weight"),
        ):
            if is_wrong.any():
                raise refusal(
                    f"Row {self.frame.index[is_wrong.argmax()]} has {fault} in the column "
                    f"{self.names[place]!r}. `weight_column=` needs one number from 0 up for each sequence."
                )
        return weights

    def texts(self, place: int) -> pd.Series:
        """Return a column as text, with the time of day that completes it if the rows are sorted by both."""
        if place in self.order[:2] and self._is_joined:
            days, clocks = (_texts(self[each]) for each in self.order[:2])
            return (days.str.removesuffix(" 00:00:00") + " " + clocks).rename(self.names[place])
        return _texts(self[place])

    def holds(self, place: int) -> str | None:
        """Say whether a column's first cells are mostly a "number", "clock" or "date", or other "digits"."""
        texts = _texts(self[place].iloc[:_SAMPLED_ROWS])
        texts = texts[~texts.str.fullmatch(NOT_KNOWN).astype(bool)].iloc[:50]
        if not texts.str.contains(r"\d").mean() > 0.5:
            return "number" if getattr(self[place].dtype, "ordered", False) else None
        if _share(number_readings(texts)) > 0.5 or self[place].dtype.kind == "m":
            return "number"
        has_date = spelled(self.names[place]) == "time" and "date" in map(spelled, self.names)
        if np.mean([is_clock(text, has_date) for text in texts]) > 0.5:
            return "clock"
        is_date = any(
            _share(time_readings(texts, each)[0]) > 0.5 for each in {None, self.options.date_format}
        )
        return "date" if is_date else "digits"

    def column(self, place: int, kind: str | None = None) -> Column:
        """Return a column as the ``kind`` "number" or "category", or else as what most of its cells are.

        A cell that does not fit is an error. A DataFrame's numbers, times and categoricals keep their types.
        """
        cells, is_order = self[place].infer_objects(), place in self.order
        is_declared = cells.dtype == "category" or (
            cells.dtype.kind == "O" and Text in map(type, self[place])
        )
        if place in self.places("category_columns") or (is_declared and not is_order):
            kind = kind or "category"
        is_typed = cells.dtype.kind in (("M" if self.order == (place,) else "") if is_order else "biufmM")
        is_typed = is_typed and kind != "category"
        texts = self.texts(place) if self.options.missing or not is_typed else cells
        if self.options.missing:
            is_code = texts.str.replace(r"(?<=\d)[.,]00?$", "", regex=True).isin(self.options.missing)
            is_code |= texts.isin(self.options.missing)
            cells, texts = cells.mask(is_code), texts.mask(is_code, "")
        if is_typed and cells.dtype.kind != "M":
            column = read_column(cells)
        elif (is_typed and kind is None) or (kind == "category" and cells.dtype == "category"):
            return read_column(cells)
        elif is_order and cells.dtype.kind == "m":
            return "elapsed", (), read_column(cells)[2]
        else:
            column = self._from_text(self.texts(place) if texts is cells else texts, kind, is_order)
        if column[0] != "number":
            return column
        codes = pd.Series([code.replace(",", ".").replace("−", "-") for code in self.options.missing])
        numbers = np.where(np.isin(column[2], pd.to_numeric(codes, errors="coerce")), np.nan, column[2])
        if (is_infinite := np.isinf(numbers)).any():
            raise refusal(
                f"{cell_at(self.texts(place), is_infinite.argmax())} is infinite, which is not a number to "
                "learn from. Correct it, leave it blank, or name it in `missing=`."
            )
        return "number", (), numbers

    def _from_text(self, texts: pd.Series, kind: str | None, is_order: bool) -> Column:
        distinct = texts.drop_duplicates()
        known = distinct[~distinct.str.fullmatch(NOT_KNOWN).astype(bool)]
        at = pd.Index(known).get_indexer(texts)  # It is -1 where nothing is known.

        def spread(values: Any) -> Any:
            return np.append(values, np.nan)[at]

        if kind == "category":
            return read_column(texts)
        if all(text.lower() in TRUTHS for text in known):
            return "number", (), spread(known.str.lower().map(TRUTHS).to_numpy(float))
        numbers = number_readings(known, self._may_have_comma)
        is_date = is_order and all(map(_COMPACT_DATE.fullmatch, known))
        may_be_time = is_date or self.options.date_format or _share(numbers) <= 0.5
        if kind is None and may_be_time and known.head(_SAMPLED_ROWS).str.contains(r"\d").mean() > 0.5:
            times, offsets = time_readings(known, self.options.date_format)
            if not _share(times):  # The format may be that of another column.
                times, offsets = time_readings(known) if _share(numbers) <= 0.5 else (times, offsets)
            if _share(times) > 0.5:
                seconds = read_column(self._settled(known, _in_one_zone(known, times, offsets)))[2]
                return "time", (), spread(seconds + 1j * offsets.fillna(0).to_numpy())
        is_measured = self.options.is_measured
        if kind is None and _share(numbers) < 1:
            is_number = known.str.fullmatch(_DIGITS_FIRST if is_measured else _AMOUNT).to_numpy(bool)
            if max(is_number.mean(), is_number[at[at >= 0]].mean()) <= (0.25 if is_measured else 0.5):
                return read_column(texts)
        if kind is None and not (is_order or is_measured) and known.str.fullmatch(r"0\d+").any():
            return read_column(texts.where(at >= 0, ""))  # As among labels, 007 is a name.
        return "number", (), spread(self._settled(known, numbers).to_numpy(float))

    def sorting(self, cases: Indices) -> Indices:
        """Return the rows by case and then by the columns of ``order``, with ties as they stand."""
        ranks = [self._ranks(place, cases) for place in self.order[: 1 if self._is_joined else None]]
        return np.lexsort((*ranks[::-1], cases))

    def _ranks(self, place: int, cases: Indices) -> Indices:
        cells = self[place].infer_objects()
        is_date = self._is_joined or (self.options.date_format and cells.dtype.kind in "iu")
        if (cells.dtype.kind in "biufmM" or getattr(cells.dtype, "ordered", False)) and not is_date:
            return pd.factorize(cells, sort=True)[0]
        texts = self.texts(place)
        distinct = texts.drop_duplicates()
        at = pd.Index(distinct).get_indexer(texts)
        readings = {} if self.holds(place) == "date" else number_readings(distinct, self._may_have_comma)
        are_numbers = _share(readings) > 0.5
        if not are_numbers or self.options.date_format or distinct.str.fullmatch(_NUMBER_OR_DATE).all():
            times = _in_one_zone(distinct, *time_readings(distinct, self.options.date_format))
            is_sure = not are_numbers or (self.options.date_format and _share(times))
            readings = times if is_sure else readings | times

        def outcome(keys: pd.Series) -> Indices:
            rows = np.lexsort((pd.factorize(keys, sort=True)[0][at], cases))
            return np.argsort(rows)

        return pd.factorize(self._settled(distinct, readings, outcome, texts), sort=True)[0][at]

    def _settled(
        self, texts: pd.Series, readings: Readings, outcome: Callable[..., Any] = np.asarray, rows: Any = None
    ) -> pd.Series:
        """Return the reading that fits every text. Several may, if they give ``rows`` one outcome."""
        complete = {name: each for name, each in readings.items() if each.notna().all()}
        are_numbers = set(MARKS.values()).issuperset(complete or readings)
        if not complete:
            odd = min((each.isna() for each in readings.values()), key=np.sum).argmax()
            raise refusal(cell_at(texts, odd) + (self._no_number(texts, odd) if are_numbers else _NO_TIME))
        if len(complete) == 1 < len(readings):
            self.note("spellings", sorted({*self.options.found.get("spellings", ()), *complete}))
        first, *others = complete.values()
        if not (differs := np.any([outcome(first) != outcome(other) for other in others], axis=0)).any():
            return first
        hints = [MARKS.get(self.options.decimal or ""), self._mark] if are_numbers else []
        for hint in (*hints, *self.options.memory.get("spellings", ())):
            if hint in complete:
                return complete[hint]
        cell = cell_at(texts if rows is None else rows, differs.argmax())
        remedy = (
            _SAY_MARK if are_numbers else f"{' or '.join(complete)}. {_SAY_DATES}, with years of four digits."
        )
        raise refusal(f"{cell} is ambiguous: it could have {remedy}")

    def _no_number(self, texts: pd.Series, odd: int) -> str:
        is_measured, name = self.options.is_measured, str(texts.name)
        labels = f"emissions={name + '=categorical'!r}" if is_measured else f"category_columns={name!r}"
        return (
            " is not a number. Write it without any unit, or remove its row if that is no data. If it means "
            f"that nothing is known, give `missing={texts.iloc[odd][:40]!r}`. If the cells are labels, give "
            f"`{labels}`."
        )

    @cached_property
    def _is_joined(self) -> bool:
        """Whether the order is a date and a time of day."""
        return len(self.order) > 1 and self.holds(self.order[1]) in ("clock", "digits")

    @property
    def _may_have_comma(self) -> bool:
        """Whether the table may come from a place where 1.250 is a whole number."""
        is_shown = self.separator not in (None, ",") and self._mark == MARKS[","]
        return self.separator == ";" or self.options.decimal == "," or is_shown

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark, if some cells of the table can have only that one and none only the other."""
        cells = _texts(pd.Series(self.frame.iloc[:_SAMPLED_ROWS].to_numpy(object).ravel())).drop_duplicates()
        point, comma = (each.notna() for each in number_readings(cells, True).values())
        shown = [
            name
            for name, only in zip(MARKS.values(), (point > comma, comma > point), strict=True)
            if only.any()
        ]
        return shown[0] if len(shown) == 1 else None


def encoded(cells: Any, strip: bool = True) -> Sequences:
    """Return cells as one sequence, with codes in the order of first sight and gaps for blanks."""
    try:
        numbers, distinct = pd.factorize(cells)
    except TypeError:
        raise refusal("A cell holds a list. Pass a column of lists to as_sequences instead.") from None
    codes: dict[Any, int] = {"": GAP}
    labels = (label.strip() if strip and type(label) is str else plain_label(label) for label in distinct)
    table = np.array([*(codes.setdefault(label, len(codes) - 1) for label in labels), GAP])
    return Sequences(table[numbers], [0, len(numbers)], list(codes)[1:])


def cell_at(texts: pd.Series, place: Any) -> str:
    """Name a cell, for the start of a message."""
    return f"In row {texts.index[place]}, {texts.iloc[place][:40]!r} in the column {texts.name!r}"


def _texts(cells: pd.Series) -> pd.Series:
    """Return the cells as text, which is empty where they are blank."""
    codes, distinct = pd.factorize(cells)
    texts = np.array([*map(str.strip, map(str, distinct)), ""], object)
    return pd.Series(texts[codes], cells.index, object, cells.name)


def _share(readings: Readings) -> float:
    return max(each.notna().mean() for each in readings.values()) if readings else 0


def _in_one_zone(texts: pd.Series, readings: Readings, offsets: pd.Series) -> Readings:
    """Return the readings, unless only some of the times say their zone."""
    if _share(readings) == 1 and 0 < offsets.count() < len(offsets):
        raise refusal(
            f"{cell_at(texts, offsets.isna().argmax())} has no time zone, and others have one. Give every "
            "time its offset, such as +01:00."
        )
    return readings
