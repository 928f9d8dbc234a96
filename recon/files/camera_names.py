"""Which camera a file belongs to, from names such as left01.jpg, img003_cam1.jpg or cam1/7.png."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import lazy_loader

from common.errors import PlenorigError

natsort = lazy_loader.load("natsort")

type CameraFiles = dict[str, list[str]]
"""File names by camera name, both in natural order."""
type _Label = tuple[str, str]
"""A file's camera name, and its stem with a placeholder for that name."""

CAMERA_FIELD, FRAME_FIELD = "{camera}", "{frame}"
DIGITS = re.compile(r"[0-9]{1,18}")
_ROW_SIDES = {"top": -1, "upper": -1, "bottom": 1, "lower": 1}
_COLUMN_SIDES = {"left": -1, "center": 0, "centre": 0, "middle": 0, "right": 1}
_ROW, _COLUMN = "|".join(_ROW_SIDES), "|".join(_COLUMN_SIDES)
_SIDE = re.compile(rf"(?:({_ROW})[-_ ]?)?({_COLUMN})|({_ROW})", re.IGNORECASE)
_SIDE_LETTER = re.compile(r"(?<![A-Za-z])[LRlr](?![A-Za-z])|(?<=[a-z])[LR](?![A-Za-z])")
_LETTERED_CAMERA = re.compile(r"cam(?:era)?(?:[-_ ][a-z]|(?-i:[A-Z]))(?![a-z])", re.IGNORECASE)
_NUMBERED_CAMERA = re.compile(
    r"(?:cam(?:era)?|(?<![a-z])(?:c|sensor|dev(?:ice)?))[-_ ]?([0-9]+)", re.IGNORECASE
)
_FRAME_PREFIX = re.compile(r"(?:frame|image|img|shot|photo|(?<![a-z])[ft])[-_ ]?#", re.IGNORECASE)
_ROW_PREFIX = re.compile(r"(?:row|(?<![a-z])[ry])[-_ ]?#", re.IGNORECASE)
_SERIAL = re.compile(r"(?<![0-9])(?!20[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9])[1-9][0-9]{7}(?![0-9])")
"""Eight digits that are not a date: a FLIR or Basler serial number."""
_WORD = re.compile(r"[^\W\d_]+")


def get_stem(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


def get_directory(name: str) -> str:
    return name.rpartition("/")[0]


def find_side_positions(camera_names: Collection[str]) -> dict[str, tuple[float, float]] | None:
    """Return (column, row) by camera, if every name states a distinct side, as "left" or "top_right" do."""
    sides = {}
    for name in camera_names:
        if not (match := _SIDE.search({"l": "left", "r": "right"}.get(name.lower(), name.lower()))):
            return None
        sides[name] = _COLUMN_SIDES.get(match[2], 0), _ROW_SIDES.get(match[1] or match[3], 0)
    if len(set(sides.values())) < len(sides):
        return None
    columns, rows = (sorted(set(values)) for values in zip(*sides.values(), strict=True))
    return {name: (float(columns.index(x)), float(rows.index(y))) for name, (x, y) in sides.items()}


def sort_cameras(camera_names: Collection[str]) -> list[str]:
    """Sort row by row if the names state sides, and otherwise naturally."""
    if camera_names and (positions := find_side_positions(camera_names)):
        return sorted(camera_names, key=lambda name: positions[name][::-1])
    return list(natsort.natsorted(camera_names))


def _sort_files(files: Mapping[str, Iterable[str]]) -> CameraFiles:
    return {camera: sorted(files[camera]) for camera in sort_cameras(files)}


def group_by_directory(names: Iterable[str]) -> CameraFiles:
    """Group `<camera>/<file>` names."""
    files = defaultdict(list)
    for name in names:
        files[get_directory(name).rpartition("/")[2]].append(name)
    return _sort_files(files)


def group_by_pattern(names: Iterable[str], pattern: str) -> CameraFiles:
    """Group by a glob with a `{camera}` field and an optional `{frame}` field."""
    regex = compile_pattern(pattern)
    files = defaultdict(list)
    for name in names:
        if match := regex.search(name):
            files[match["camera"]].append(name)
    return _sort_files(files)


def compile_pattern(pattern: str) -> re.Pattern[str]:
    if pattern.count(CAMERA_FIELD) != 1 or pattern.count(FRAME_FIELD) > 1 or pattern.count("*") > 3:
        raise PlenorigError(
            f"--pattern takes one {CAMERA_FIELD}, and up to one {FRAME_FIELD} and three *; not {pattern!r}"
        )
    fields = {
        CAMERA_FIELD: "(?P<camera>[^/]+?)",
        FRAME_FIELD: "(?P<frame>[0-9]{1,18})",
        "*": "[^/]*?",
        "?": "[^/]",
    }
    parts = re.split(r"(\{camera\}|\{frame\}|[*?])", pattern)
    body = "".join(fields.get(part) or re.escape(part) for part in parts)
    return re.compile(rf"(?:^|/){body}(?:\.\w+)?$", re.IGNORECASE)


def _label_last_match(regex: re.Pattern[str], stem: str) -> _Label | None:
    matches = list(regex.finditer(stem))
    return (matches[-1][0], f"{stem[: matches[-1].start()]}@{stem[matches[-1].end() :]}") if matches else None


def _group_by_regex(names: Sequence[str], regex: re.Pattern[str]) -> tuple[CameraFiles, dict[str, str]]:
    """Return the files whose name scheme occurs with several labels, and their stems without the label."""
    schemes: dict[tuple[str, str], dict[str, _Label]] = defaultdict(dict)
    for name in names:
        if label := _label_last_match(regex, get_stem(name)):
            schemes[get_directory(name), DIGITS.sub("#", label[1]).casefold()][name] = label
    files, remainders, spellings = defaultdict(list), {}, dict[str, str]()
    for labels in schemes.values():
        if len({camera.casefold() for camera, _ in labels.values()}) > 1:
            for name, (camera, remainder) in labels.items():
                files[spellings.setdefault(camera.casefold(), camera)].append(name)
                remainders[name] = remainder
    return (_sort_files(files), remainders) if 2 * len(remainders) > len(names) else ({}, {})


def _has_frame_numbers(files: CameraFiles, remainders: Mapping[str, str]) -> bool:
    """Whether the number that varies besides the camera's counts frames, and not rows or columns."""
    stems = [remainders[name] for name in max(files.values(), key=len)]
    scheme = DIGITS.sub("#", stems[0])
    if len(stems) < 2 or _ROW_PREFIX.search(scheme):
        return False
    varying = [values for values in zip(*map(DIGITS.findall, stems), strict=False) if len(set(values)) > 1]
    camera_width = max(len(DIGITS.findall(camera)[-1]) for camera in files)
    if adjacent := {match[1] for stem in stems if (match := re.search(r"@[-_ .]([0-9]+)", stem))}:
        return len(adjacent) == 1 or max(map(len, adjacent)) > camera_width
    return bool(varying or _FRAME_PREFIX.search(scheme))


def group_by_label(names: Sequence[str], *, expects_cameras: bool = False) -> CameraFiles:
    """Group the files of one directory by the camera that their names state; empty if they state none.

    With `expects_cameras`, the files cannot be a grid of views, so any word or number may be a camera.
    """
    for regex in (_SIDE, _SIDE_LETTER, _LETTERED_CAMERA):
        if files := _group_by_regex(names, regex)[0]:
            return files
    files, remainders = _group_by_regex(names, _NUMBERED_CAMERA)
    if files and (expects_cameras or _has_frame_numbers(files, remainders)):
        return files
    files, remainders = _group_by_regex(names, _SERIAL)
    serials = sorted(map(int, files))
    if files and serials[-1] - serials[0] > 2 * len(serials) and len(files) < len(remainders):
        return files
    return _group_by_any_field(names) if expects_cameras else {}


def _group_by_any_field(names: Sequence[str]) -> CameraFiles:
    """Group by the one word that varies, or else by the varying number that has clearly the fewest values."""
    fields = {name: re.findall(rf"{_WORD.pattern}|{DIGITS.pattern}", get_stem(name)) for name in names}
    field_count = Counter(map(len, fields.values())).most_common(1)[0][0]
    fields = {name: values for name, values in fields.items() if len(values) == field_count}
    columns = [set(values) for values in zip(*fields.values(), strict=True)]
    varying = [index for index, values in enumerate(columns) if len(values) > 1]
    text_indices = [index for index in varying if not all(value.isdecimal() for value in columns[index])]
    varying.sort(key=lambda index: len(columns[index]))
    if len(text_indices) == 1:
        camera_index = text_indices[0]
    elif not text_indices and len(varying) == 2:
        # Frame counters are padded wider than camera numbers, or else outnumber them.
        ranks = [(min(max(map(len, columns[index])), 4), len(columns[index])) for index in varying]
        if ranks[0] == ranks[1]:
            raise PlenorigError(
                f"cannot tell which number in {names[0]} is the camera; pass --pattern with "
                f"{CAMERA_FIELD} and {FRAME_FIELD}, such as '*{FRAME_FIELD}_{CAMERA_FIELD}'"
            )
        camera_index = varying[ranks.index(min(ranks))]
    else:
        return {}
    files = defaultdict(list)
    for name, values in fields.items():
        files[values[camera_index]].append(name)
    return _sort_files(files)


def match_camera_name(requested: str, camera_names: Collection[str]) -> str | None:
    """Return the name equal to `requested` in any case, or else the only one that ends in the same number."""

    def get_number(name: str) -> int | None:
        match = re.fullmatch(r"\D*([0-9]{1,18})", name)
        return int(match[1]) if match else None

    if requested in camera_names:
        return requested
    matches = [name for name in camera_names if name.casefold() == requested.casefold()]
    if not matches and (number := get_number(requested)) is not None:
        matches = [name for name in camera_names if get_number(name) == number]
    return matches[0] if len(matches) == 1 else None


def resolve_camera_name(requested: str, camera_names: Collection[str], flag: str) -> str:
    if (name := match_camera_name(requested, camera_names)) is None:
        listed = ", ".join(list(camera_names)[:16]) + ", …" * (len(camera_names) > 16)
        raise PlenorigError(f"{flag} names camera {requested}, but the cameras are {listed}")
    return name


def select_cameras(camera_names: Collection[str], selection: Sequence[str] | None) -> list[str]:
    """Apply `--cameras`: names to keep, or with a leading minus sign, to leave out. The order is kept."""
    included, excluded = set[str](), set[str]()
    for entry in selection or ():
        is_excluded = entry.startswith("-") and entry not in camera_names
        name = resolve_camera_name(entry[is_excluded:], camera_names, "--cameras")
        (excluded if is_excluded else included).add(name)
    selected = [name for name in camera_names if name not in excluded and (name in included or not included)]
    if selection and not selected:
        raise PlenorigError("--cameras leaves no camera")
    return selected
