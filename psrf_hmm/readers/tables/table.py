"""A table of cells, and the one way from its columns to labels, numbers and times."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.readers.labels import Text, value_of, with_gaps
from psrf_hmm.readers.names import place_of, places_of
from psrf_hmm.readers.options import Options, refusal
from psrf_hmm.readers.tables.parsing import MARKS, Readings, held_by, number_readings, share, time_readings
from psrf_hmm.sequences.alphabet import GAP, check_parts, plain_label
from psrf_hmm.sequences.ambiguity import warn_if_misspelled
from psrf_hmm.sequences.columns import TRUTHS, Column, read_column
from psrf_hmm.sequences.ragged import Sequences

NOT_KNOWN = r"(?i)|n/?a|n\.a\.|#n/a|#(?:div/0|value|num|ref)!|<na>|nan|nat|null|none|[-–.?]"
# What is meant as a number, though it may have a unit or a bound. Labels such as 3A and 18-25 are not.
_AMOUNT = r"[-+−(]?[$€£¥]?\s?-?[.,]?\d[\d.,' ]*(?:[%$€£¥kKM)]|\s[^\W\d]{1,4})?|\W{0,2}\d*[.,]\d+\s?\D{0,4}"
_DOTTED = r"(?!\d+(?:\.\d{3})+$)\d+(?:\.\d+){2,}"  # A version or an IP address, but not 1.250.000.
_DIGITS_FIRST = r"(?:\W{0,3}|[A-Z]{3} |[A-Z]{1,2}\$\s?)\d.*"
_NUMBER_OR_DATE = r"\d\d?\.(?:19|20)\d\d|[0-3]\d[0-3]\d(?:19|20)\d\d"
_SAY_DATES = "Say how, as in `date_format='%d/%m/%Y %H:%M'` or `date_format='%b-%y'`, or write 4-digit years."
_SAY_MARK = "a decimal mark or a separator of thousands. Give `decimal='.'` or `decimal=','`."
EPOCH_SECONDS = 1e8, 9e9  # 1973 to 2255. A smaller count has no known start, and a larger one a finer unit.
_SAMPLED_ROWS = 1000


@dataclass(frozen=True)
class Table:
    """The cells of a file or a DataFrame, and the options that they are read with."""

    frame: pd.DataFrame  # Its index is what messages call the rows.
    options: Options
    separator: str | None = None  # What stood between the cells. It is empty for a spreadsheet.
    order: tuple[int, ...] = ()  # The columns that the rows are sorted by, once they are.
    is_given: bool = False  # Whether the frame is the user's own, whose index then stays with the steps.

    @property
    def names(self) -> list[Any]:
        return list(self.frame)

    def __getitem__(self, place: int) -> pd.Series:
        return self.frame.iloc[:, place]

    def rows(self, chosen: Any) -> "Table":
        """Return the table with these rows, in this order."""
        return replace(self, frame=self.frame.iloc[chosen])

    def place(self, option: str) -> int | None:
        """Return the column that an option names, if it names one, and note it for a model to remember."""
        given = getattr(self.options, option)
        place = None if given is None or given == "" else place_of(given, self.names, option)
        self.options.found[option] = given if place is None else self.key(place)
        return place

    def places(self, option: str) -> list[int]:
        """Do as ``place``, for an option that names several columns."""
        given = getattr(self.options, option)
        is_span = option == "columns" and not self.options.is_measured  # Other files may have other steps.
        is_open = isinstance(given, str) and (is_span or not given)
        places = [] if given is None or (is_open and not given) else places_of(given, self.names, option)
        self.options.found[option] = given if is_open else list(map(self.key, places)) or None
        return places

    def key(self, place: int) -> str | int:
        """Return what finds a column again: its name if that is its own, and otherwise its place."""
        name = self.names[place]
        return name if isinstance(name, str) and name and self.names.count(name) == 1 else place

    def blanks(self, *places: int) -> Any:
        """Say of each row whether all these columns are blank, or by default all that there are."""
        return np.all([encoded(self[at]).codes == GAP for at in places or range(len(self.names))], axis=0)

    def filled(self, places: Iterable[int | None]) -> "Table":
        """Return the table without its blank rows. Every other row must fill these columns."""
        if not (lacking := [place for place in places if place is not None and self.blanks(place).any()]):
            return self
        table = self.rows(~self.blanks())
        for place in lacking:
            for row, cell in table[place][table.blanks(place)].items():
                hint = " pandas reads NA as blank, unless given keep_default_na=False." * pd.isna(cell)
                cause = f"Row {row} has nothing in the column {self.names[place]!r}"
                raise refusal(f"{cause}. Fill it in, or remove the row if it is a note or a total.{hint}")
        return table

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
        for row in np.flatnonzero(~(weights[cases] >= 0) | (np.abs(weights[cases] - given) > 0)):
            cell = _cell(self.texts(place), row)
            raise refusal(f"{cell} is no weight. Give each sequence one number, which is not negative.")
        return weights

    def texts(self, place: int) -> pd.Series:
        """Return a column as text, which is empty where it is blank."""
        codes, distinct = pd.factorize(self[place])
        texts = np.array([*map(str.strip, map(str, distinct)), ""], object)
        return pd.Series(texts[codes], self.frame.index, object, self.names[place])

    def holds(self, place: int) -> str | None:
        """Say what the first cells of a column are, as ``held_by`` does."""
        if getattr(self[place].dtype, "ordered", False) or self[place].dtype.kind == "m":
            return "number"
        return held_by(_known(self.rows(slice(_SAMPLED_ROWS)).texts(place)), self.options.date_format)

    def column(self, place: int, kind: str | None = None) -> Column:
        """Return a column as the ``kind`` "number" or "category", or else as what most of its cells are.

        A cell that does not fit is an error. A DataFrame's numbers, times and categoricals keep their types.
        """
        cells, is_order, missing = self[place], place in self.order, self.options.missing
        is_declared = cells.dtype == "category" or (cells.dtype.kind == "O" and Text in map(type, cells))
        if place in self.places("category_columns") or (is_declared and not is_order):
            kind = kind or "category"
        cells = cells.infer_objects()
        if kind != "category" and cells.dtype.kind in "fm" + "biu" * (not is_order) + "M" * (kind is None):
            column = read_column(cells)
        else:
            texts = self.texts(place)
            if missing:
                is_code = texts.isin(missing) | texts.str.replace(r"[.,]00?$", "", regex=True).isin(missing)
                cells, texts = cells.mask(is_code), texts.mask(is_code, "")
            if kind == "category":
                return read_column(cells if cells.dtype == "category" else texts)
            column = self._from_text(texts, kind, is_order)
        if column[0] != "number":
            return column
        codes = pd.to_numeric([code.replace(",", ".").replace("−", "-") for code in missing], errors="coerce")
        numbers = np.where(np.isin(column[2], codes), np.nan, column[2])
        for row in np.flatnonzero(np.isinf(numbers)):
            raise refusal(f"{_cell(self.texts(place), row)} is infinite. Correct it, or give `missing=`.")
        return "number", (), numbers

    def _from_text(self, texts: pd.Series, kind: str | None, is_order: bool) -> Column:
        known, is_measured = _known(texts), self.options.is_measured
        at = pd.Index(known).get_indexer(texts)  # It is -1, and finds the appended NaN, if nothing is known.
        if all(text.lower() in TRUTHS for text in known):
            return "number", (), np.append([TRUTHS[text.lower()] for text in known], np.nan)[at]
        is_counted = not (is_order or self.options.date_format) and known.str.isdecimal().all()
        if not (kind or is_counted) and held_by(known, self.options.date_format) in ("date", "clock"):
            times, offsets = self._times(known)
            if share(times) > 0.5:
                seconds = read_column(self._settled(known, times))[2] + 1j * offsets.fillna(0).to_numpy()
                return "time", (), np.append(seconds, np.nan)[at]
        numbers = self._numbers(known)
        if kind is None and share(numbers) < 1:
            is_number = known.str.fullmatch(_DIGITS_FIRST if is_measured else _AMOUNT).to_numpy(bool)
            is_number = is_number & ~known.str.fullmatch(_DOTTED).to_numpy(bool)
            if max(is_number.mean(), is_number[at[at >= 0]].mean()) <= (0.25 if is_measured else 0.5):
                return read_column(texts)
        if kind is None and not (is_order or is_measured) and known.str.fullmatch(r"0\d+").any():
            return read_column(texts.where(at >= 0, ""))  # As among labels, 007 is a name.
        return "number", (), np.append(self._settled(known, numbers).to_numpy(float), np.nan)[at]

    def ranks(self, place: int, cases: Indices) -> Indices:
        """Return the rank of each row's number or time. It may be ambiguous, if that moves no row."""
        cells, kinds = self[place].infer_objects(), "bfmM" if self.options.date_format else "biufmM"
        if cells.dtype.kind in kinds or getattr(cells.dtype, "ordered", False):
            return pd.factorize(cells, sort=True)[0]
        at, distinct = pd.factorize(texts := self.texts(place))[0], texts.drop_duplicates()
        readings = self._numbers(distinct) if self.holds(place) == "number" else {}
        if not readings or distinct.str.fullmatch(_NUMBER_OR_DATE).all():
            readings |= self._times(distinct)[0]

        def sorted_places(keys: pd.Series) -> Indices:
            return np.lexsort((pd.factorize(keys, sort=True)[0][at], cases))

        return pd.factorize(self._settled(distinct, readings, sorted_places), sort=True)[0][at]

    def _numbers(self, texts: pd.Series) -> Readings:
        """Read ``1.250`` in both ways only if the table may come from where that is a whole number."""
        is_told = self.options.decimal == "," and self.separator != ""
        is_shown = self.separator in ("\t", "|", " ") and self._mark == ","
        return number_readings(texts, self.separator == ";" or is_told or is_shown)

    def _times(self, texts: pd.Series) -> tuple[Readings, pd.Series]:
        readings, offsets = time_readings(texts, self.options.date_format)
        if share(readings) == 1 and 0 < offsets.count() < len(offsets):
            raise refusal(f"{_cell(texts, offsets.isna().argmax())} has no time zone. Add it, as others do.")
        return readings, offsets

    def _settled(self, texts: pd.Series, readings: Readings, outcome: Any = np.asarray) -> pd.Series:
        """Return the reading that fits every text. Several may, if they have one outcome."""
        complete = {name: each for name, each in readings.items() if each.notna().all()}
        are_numbers, options = set(MARKS.values()).issuperset(complete or readings), self.options
        if not complete:
            odd = min((each.isna() for each in readings.values()), key=np.sum).argmax()
            if not are_numbers:
                raise refusal(f"{_cell(texts, odd)} is not a number or a time like the others. {_SAY_DATES}")
            option, kind = ("emissions", "=categorical") if options.is_measured else ("category_columns", "")
            raise refusal(
                f"{_cell(texts, odd)} is not a number. Remove its unit or its row. If it is not known, give "
                f"`missing={texts.iloc[odd][:40]!r}`. For labels, give `{option}={f'{texts.name}{kind}'!r}`."
            )
        if len(complete) == 1 < len(readings):
            options.found["spellings"] = sorted({*options.found.get("spellings", ()), *complete})
        first, *others = complete.values()
        if not (others := [other for other in others if (outcome(first) != outcome(other)).any()]):
            return first
        for hint in (are_numbers and MARKS.get(self._mark), *options.memory.get("spellings", ())):
            if hint in complete:
                return complete[hint]
        ways = _SAY_MARK if are_numbers else f"{' or '.join(complete)}. {_SAY_DATES}"
        raise refusal(f"{_cell(texts, (first != others[0]).argmax())} is ambiguous: it could have {ways}")

    @cached_property
    def _mark(self) -> str:
        """The decimal mark: the one that was given, that some cells need, or that the model remembers."""
        cells = _known(pd.concat(map(self.rows(slice(_SAMPLED_ROWS)).texts, range(len(self.names)))))
        point, comma = (each.notna() for each in number_readings(cells, True).values())
        shown = "." * bool((point > comma).any()) + "," * bool((comma > point).any())
        return self.options.decimal or shown or self.options.memory.get("decimal", "")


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


def _cell(texts: pd.Series, place: Any) -> str:
    return f"In row {texts.index[place]}, {texts.iloc[place][:40]!r} in the column {texts.name!r}"


def _known(texts: pd.Series) -> pd.Series:
    distinct = texts.drop_duplicates()
    return distinct[~distinct.str.fullmatch(NOT_KNOWN).astype(bool)]
