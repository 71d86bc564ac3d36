"""The saved form of a bundle, which docs/export.md specifies."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from torch_xla._internal.export import expressions, mlir, sizes, templates, trees
from torch_xla._internal.export.bundle import ELEMENT_TYPES, Bundle, Dynamism, Slot, dynamic_shapes

FORMAT = "lazuli-stablehlo"
STATIC, DYNAMIC = 1, 2  # The versions. Releases that know only the first can read static exports.
MANIFEST, PROGRAM, WEIGHTS = "manifest.json", "forward.mlir", "weights.bin"
TEMPLATE = "forward.template"

_ALIGNMENT = 64
_DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in ELEMENT_TYPES}


def save(bundle: Bundle, folder: Path, with_weights: bool) -> None:
    """Writes all files aside, and then moves them in. The checksums tell if only some were."""
    folder.mkdir(parents=True, exist_ok=True)
    texts = {PROGRAM: bundle.text}
    if bundle.dynamism:
        texts[TEMPLATE] = bundle.dynamism.template
    replaced = _files_to_replace(folder, [MANIFEST, *texts, WEIGHTS])
    tensors = bundle.constants | (bundle.state_dict if with_weights else {})
    stored = [slot for slot in bundle.arguments if slot.name in tensors]
    offsets, end = {}, 0
    for slot in stored:
        offsets[slot.name] = end
        end += _padded(slot.nbytes)

    tag = uuid.uuid4().hex
    drafts = {name: folder / f".{name}.{tag}" for name in (MANIFEST, *texts, WEIGHTS)}
    try:
        manifest = {
            "format": FORMAT,
            "version": DYNAMIC if bundle.dynamism else STATIC,
            "sha256": {
                **{name: _write(drafts[name], [text.encode()]) for name, text in texts.items()},
                WEIGHTS: _write(drafts[WEIGHTS], (_bytes_of(tensors[x.name]) for x in stored)),
            },
            "arguments": [_entry(slot, offsets.get(slot.name)) for slot in bundle.arguments],
            "results": [_entry(slot) for slot in bundle.results],
            "fixed_inputs": bundle.fixed_inputs,
            "returns": bundle.returns,
            **(dataclasses.asdict(bundle.dynamism.domain) if bundle.dynamism else {}),
        }
        _write(drafts[MANIFEST], [f"{json.dumps(manifest, indent=1)}\n".encode()])
        for name, draft in drafts.items():  # The manifest is first, and claims the others.
            draft.replace(folder / name)
        for name in replaced - set(drafts):
            (folder / name).unlink(missing_ok=True)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _files_to_replace(folder: Path, names: list[str]) -> set[str]:
    """Those of an earlier export. No other file may have one of the `names`."""
    try:
        earlier = {MANIFEST, *_files_of(_read_manifest(folder))}
    except (OSError, ValueError):
        earlier = set()
    for name in names:
        if name not in earlier and os.path.lexists(folder / name):
            raise FileExistsError(
                f"{folder / name} exists, and is not part of an export that may be replaced. "
                "Choose another folder, or remove the file."
            )
    return earlier


def _files_of(manifest: Any) -> list[str]:
    return [PROGRAM, WEIGHTS, *([TEMPLATE] if manifest["version"] == DYNAMIC else [])]


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def _bytes_of(tensor: torch.Tensor) -> bytearray:
    data = bytearray(_padded(tensor.nbytes))
    if data:
        _tensor_in(data, 0, Slot("", "", tensor.dtype, tuple(tensor.shape))).copy_(tensor)
    return data


def _tensor_in(data: bytearray, offset: int, slot: Slot) -> torch.Tensor:
    shape = [int(size) for size in slot.shape]
    if slot.nbytes == 0:
        return torch.empty(shape, dtype=slot.dtype, device="cpu")
    count = slot.nbytes // slot.dtype.itemsize
    return torch.frombuffer(data, dtype=slot.dtype, count=count, offset=offset).view(shape)


def _write(path: Path, chunks: Iterable[bytes | bytearray]) -> str:
    digest = hashlib.sha256()
    with path.open("xb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def _entry(slot: Slot, offset: int | None = None) -> dict[str, Any]:
    dtype = str(slot.dtype).removeprefix("torch.")
    entry = {"kind": slot.kind, "name": slot.name, "dtype": dtype, "shape": slot.shape}
    return entry if offset is None else {**entry, "offset": offset}


def load(folder: Path) -> Bundle:
    manifest = _read_manifest(folder)
    names = _files_of(manifest)
    with _blaming(folder / MANIFEST):
        checksums = dict(manifest["sha256"])
        _require(set(checksums) == set(names), f"it lists the files {list(checksums)}")
    files = {name: _read_checked(folder, name, checksums[name]) for name in names}
    with _blaming(folder / MANIFEST):
        bundle = Bundle(
            text=files[PROGRAM].decode(),
            arguments=[_slot(x, ("weight", "constant", "input")) for x in manifest["arguments"]],
            results=[_slot(x, ("output", "update", "check")) for x in manifest["results"]],
            fixed_inputs=dict(manifest["fixed_inputs"]),
            returns=manifest["returns"],
            state_dict={},
            constants={},
        )
        if TEMPLATE in files:
            bundle.dynamism = Dynamism(_domain(manifest), files[TEMPLATE].decode())
        _check_is_consistent(bundle)
        _check_symbols(bundle)
        offsets = [entry.get("offset") for entry in manifest["arguments"]]
        _take_tensors(bundle, offsets, files[WEIGHTS])
    return bundle


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks the field {error}.") from None
    except (ArithmeticError, ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from None


def _read(folder: Path, name: str) -> bytearray:
    path = folder / name
    if not path.is_file():
        raise FileNotFoundError(f"{folder} is not a whole export of Lazuli's: it has no {name}.")
    if not path.resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"{path} is a link that leaves its folder. Copy the file in.")
    data = bytearray(path.stat().st_size)
    with path.open("rb") as file:
        file.readinto(data)
    return data


def _read_checked(folder: Path, name: str, checksum: str) -> bytearray:
    data = _read(folder, name)
    if hashlib.sha256(data).hexdigest() != checksum:
        raise ValueError(
            f"{folder / name} does not have the SHA-256 that {MANIFEST} gives: it is damaged, was "
            "edited, or belongs to another export."
        )
    return data


def _read_manifest(folder: Path) -> Any:
    path, data = folder / MANIFEST, _read(folder, MANIFEST)
    with _blaming(path):
        manifest = json.loads(data)
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ValueError(f"{path} is not the manifest of an export: its format is not {FORMAT!r}.")
    if manifest.get("version") not in (STATIC, DYNAMIC):
        raise ValueError(
            f"{path} has format version {manifest.get('version')!r}, and this release of Lazuli "
            f"reads versions {STATIC} and {DYNAMIC}. If those are older, upgrade Lazuli."
        )
    return manifest


def _slot(entry: Any, kinds: tuple[str, ...]) -> Slot:
    kind, name, dtype, shape = (entry[key] for key in ("kind", "name", "dtype", "shape"))
    may_vary = kind not in ("weight", "constant")
    is_shape = isinstance(shape, list) and all(
        _is_count(size) or (may_vary and isinstance(size, str)) for size in shape
    )
    is_valid = kind in kinds and isinstance(name, str) and dtype in _DTYPES and is_shape
    _require(is_valid, f"{entry} is no valid entry")
    return Slot(kind, name, _DTYPES[dtype], tuple(shape))


def _is_count(number: Any) -> bool:
    return type(number) is int and number >= 0


def _domain(manifest: Any) -> sizes.Domain:
    ranges = {symbol: (low, high) for symbol, (low, high) in dict(manifest["ranges"]).items()}
    for symbol, (low, high) in ranges.items():
        is_range = _is_count(low) and (high is None or (_is_count(high) and low <= high))
        _require(is_range and symbol.isidentifier(), f"{symbol} has no range")
    conditions = manifest["conditions"]
    is_list = isinstance(conditions, list) and all(isinstance(x, str) for x in conditions)
    _require(is_list, "'conditions' is no list of expressions")
    return sizes.Domain(ranges, conditions)


def _check_symbols(bundle: Bundle) -> None:
    shapes, dynamism = dynamic_shapes(bundle.arguments), bundle.dynamism
    used = [size for slot in bundle.arguments + bundle.results for size in slot.shape]
    if dynamism:
        used += [*dynamism.domain.requirements(), *templates.formulas(dynamism.template)]
    unknown = sizes.unknown_symbols(shapes, used)
    unknown |= set(sizes.sources(shapes)) - set(dynamism.domain.ranges if dynamism else ())
    _require(not unknown, f"it does not define the sizes {sorted(unknown)}")
    if dynamism:
        _check_formulas(bundle, dynamism)


def _check_formulas(bundle: Bundle, dynamism: Dynamism) -> None:
    shapes = [list(slot.shape) for slot in bundle.arguments]
    agree = shapes == mlir.argument_shapes(dynamism.template)
    _require(agree, f"the sizes of its arguments are not those of {TEMPLATE}")
    lows = {symbol: low for symbol, (low, _) in dynamism.domain.ranges.items()}
    for condition in dynamism.domain.conditions:
        try:
            expressions.holds(condition, lows)
        except (OverflowError, TypeError) as error:
            raise ValueError(f"{condition!r} cannot be evaluated: {error}") from None


def _check_is_consistent(bundle: Bundle) -> None:
    header = re.search(r"@main\((.*?)\) -> (.*)", bundle.text)
    declared = [re.findall(r"tensor<[\w?]+>", part) for part in header.groups()] if header else None
    listed = [[slot.mlir_type for slot in slots] for slots in (bundle.arguments, bundle.results)]
    _require(declared == listed, f"its arguments and results are not those of {PROGRAM}")

    types = {slot.name: slot.mlir_type for slot in bundle.arguments}
    _require(len(types) == len(bundle.arguments), "two arguments have one name")
    for slot in bundle.results:
        if slot.kind == "update":
            _require(types.get(slot.name) == slot.mlir_type, f"{slot.name} updates no argument")
        if slot.kind == "check":
            _require(slot.mlir_type == "tensor<i1>", "its check is no bool")

    outputs = iter([slot for slot in bundle.results if slot.kind == "output"] + [None])
    with contextlib.suppress(StopIteration):
        trees.fill(bundle.returns, outputs)
    _require(list(outputs) == [None], "'returns' does not have one tensor for each output")


def _take_tensors(bundle: Bundle, offsets: list[Any], data: bytearray) -> None:
    end = 0
    for slot, offset in zip(bundle.arguments, offsets, strict=True):
        if slot.kind == "input" or (slot.kind == "weight" and offset is None):
            continue
        fits = offset == end and end + slot.nbytes <= len(data)
        _require(fits, f"{slot.name} cannot lie at the offset {offset!r} of {WEIGHTS}")
        tensors = bundle.state_dict if slot.kind == "weight" else bundle.constants
        tensors[slot.name] = _tensor_in(data, end, slot)
        end += _padded(slot.nbytes)
    _require(end == len(data), f"it does not account for all of {WEIGHTS}")
