"""Parse the rows of a text table. Compiled, because tables are the slowest format to read."""

import numpy as np
from numba import njit

OK, NOT_A_NUMBER, TOO_FEW_CELLS, TOO_MANY_CELLS, ERROR_CELL = range(5)
SKIPPED = -1
POLARITY_BY_TOKEN = {"true": 1, "t": 1, "on": 1, "+": 1, "false": 0, "f": 0, "off": 0, "-": 0}

# Formula error values of Excel, LibreOffice and Sheets, in upper case and without the leading #
SPREADSHEET_ERRORS = (
    *("N/A", "VALUE!", "REF!", "DIV/0!", "NUM!", "NAME?", "NULL!", "SPILL!", "CALC!", "ERROR!"),
    *("NV", "WERT!", "BEZUG!", "ZAHL!", "VALEUR!", "NOM?", "NOMBRE!", "N/D", "N/B", "WAARDE!"),
)

_ERROR_BYTES = np.array(
    [list(token.encode().ljust(8, b"\0")) for token in SPREADSHEET_ERRORS], np.uint8
)
_TOKEN_CODES = np.array([int.from_bytes(token.encode(), "big") for token in POLARITY_BY_TOKEN])
_TOKEN_VALUES = np.array(list(POLARITY_BY_TOKEN.values()), np.float64)
_POWERS = 10 ** np.arange(19)
_LF, _CR, _TAB, _SPACE, _QUOTE, _HASH, _PERCENT, _SLASH = b'\n\r\t "#%/'
_ZERO, _NINE, _POINT, _COMMA, _PLUS, _MINUS, _E = b"09.,+-e"
_LOWER_CASE = 32


# Nothing here allocates, and reference counting of `text` would nearly double the run time.
@njit(cache=True, _nrt=False)  # type: ignore[call-overload]
def parse_rows(
    text: np.ndarray, separator: int, slots: np.ndarray, first_token_slot: int, out: np.ndarray
) -> tuple[int, int, int, int]:
    """Parse complete lines of a table into `out`.

    Args:
        text: Bytes (uint8) that end with a line feed.
        separator: Byte value of the column separator.
        slots: For each column, its row in `out`, or `SKIPPED`.
        first_token_slot: Slots from this one on may also contain a `POLARITY_BY_TOKEN` key.
        out: Receives the values (slot, table row).

    Returns:
        The row count, the line count, a status code, and the failing line's byte offset.
    """
    offset = row_count = line_count = 0
    while offset < len(text):
        line_start = offset
        column = filled_count = 0
        is_blank = True
        while True:
            offset = _skip_padding(text, offset, separator)
            byte = text[offset]
            if _is_line_end(byte):
                if is_blank and byte == _HASH and _is_error(text, offset + 1, separator):
                    return row_count, line_count, ERROR_CELL, line_start
                break
            if column == 0 and (
                byte == _PERCENT or (byte == _SLASH and text[offset + 1] == _SLASH)
            ):
                break
            is_quoted = byte == _QUOTE
            if is_quoted:
                offset = _skip_padding(text, offset + 1, _QUOTE)
            if text[offset] != (_QUOTE if is_quoted else separator):
                is_blank = False
                if column >= len(slots):
                    return row_count, line_count, TOO_MANY_CELLS, line_start
                slot = slots[column]
                if slot == SKIPPED:
                    offset = _skip_text(text, offset, _QUOTE if is_quoted else separator)
                else:
                    value, end = _parse_number(text, offset, is_quoted or separator != _COMMA)
                    if end == offset and slot >= first_token_slot:
                        value, end = _parse_token(text, offset)
                    if end == offset:
                        return row_count, line_count, NOT_A_NUMBER, line_start
                    out[slot, row_count] = value
                    filled_count += 1
                    offset = end
            if is_quoted:
                offset = _skip_padding(text, offset, _QUOTE)
                if text[offset] != _QUOTE:
                    return row_count, line_count, NOT_A_NUMBER, line_start
                offset += 1
            column += 1
            if text[offset] == separator:
                offset += 1
                continue
            cell_end = offset
            offset = _skip_padding(text, offset, separator)
            if text[offset] == separator:
                offset += 1
            elif not _is_line_end(text[offset]) and (separator != _SPACE or offset == cell_end):
                return row_count, line_count, NOT_A_NUMBER, line_start

        if not is_blank:
            if filled_count < len(out):
                return row_count, line_count, TOO_FEW_CELLS, line_start
            row_count += 1
        while text[offset] != _LF and text[offset] != _CR:
            offset += 1
        offset += 2 if text[offset] == _CR and text[offset + 1] == _LF else 1
        line_count += 1
    return row_count, line_count, OK, offset


@njit(inline="always")
def _is_line_end(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR) | (byte == _HASH)


@njit(cache=True, _nrt=False)  # type: ignore[call-overload]
def _is_error(text: np.ndarray, start: int, separator: int) -> bool:
    """Return whether the entire cell is in `SPREADSHEET_ERRORS`, and so is not a comment."""
    for index in range(len(_ERROR_BYTES)):
        length = 0
        while _ERROR_BYTES[index, length] == text[start + length] != 0:
            length += 1
        after = text[start + length]
        if _ERROR_BYTES[index, length] == 0 and (after == separator or after <= _SPACE):
            return True
    return False


@njit(inline="always")
def _skip_padding(text: np.ndarray, offset: int, separator: int) -> int:
    while text[offset] == _SPACE or (text[offset] == _TAB and separator != _TAB):
        offset += 1
    return offset


@njit(inline="always")
def _skip_text(text: np.ndarray, offset: int, stop: int) -> int:
    while text[offset] != stop and text[offset] != _LF and text[offset] != _CR:
        if stop == _SPACE and text[offset] == _TAB:
            break
        offset += 1
    return offset


@njit(inline="always")
def _parse_number(text: np.ndarray, start: int, decimal_comma: bool) -> tuple[float, int]:
    """Return the value and its end offset, which equals `start` if there is no number."""
    offset = start + ((text[start] == _MINUS) | (text[start] == _PLUS))
    mantissa = exponent = digits = 0
    in_fraction = False
    while True:
        byte = text[offset]
        if _ZERO <= byte <= _NINE:
            digits += 1
            if mantissa < 9 * 10**17:
                mantissa = mantissa * 10 + (byte - _ZERO)
                exponent -= in_fraction
            else:
                exponent += not in_fraction
        elif not in_fraction and (byte == _POINT or (decimal_comma and byte == _COMMA)):
            in_fraction = True
        else:
            break
        offset += 1
    if digits and text[offset] | _LOWER_CASE == _E:
        sign = -1 if text[offset + 1] == _MINUS else 1
        offset += 1 + ((text[offset + 1] == _MINUS) | (text[offset + 1] == _PLUS))
        power = digits = 0
        while _ZERO <= text[offset] <= _NINE:
            power = min(power * 10 + (text[offset] - _ZERO), 999)
            digits += 1
            offset += 1
        exponent += sign * power

    if exponent == 0:
        value = float(mantissa)
    elif not -len(_POWERS) < exponent < 0:
        # An integer exponent would use repeated squaring, which accumulates rounding error.
        value = mantissa * 10.0 ** float(exponent)
    elif mantissa < 2**53:
        value = mantissa / _POWERS[-exponent]
    else:  # Unix time in seconds needs the full float64 precision
        integer_part, fraction = divmod(mantissa, _POWERS[-exponent])
        value = integer_part + fraction / _POWERS[-exponent]
    return -value if text[start] == _MINUS else value, offset if digits else start


@njit(inline="always")
def _parse_token(text: np.ndarray, start: int) -> tuple[float, int]:
    offset = start
    code = 0
    while offset - start < 7 and (
        text[offset] > 64 or text[offset] == _PLUS or text[offset] == _MINUS
    ):
        code = code << 8 | text[offset] | _LOWER_CASE
        offset += 1
    for index in range(len(_TOKEN_CODES)):
        if _TOKEN_CODES[index] == code:
            return _TOKEN_VALUES[index], offset
    return 0.0, start
